"""Whom and what DICOM files say that they belong to.

These answers only help to group and pair files. So a file that is damaged or not DICOM gives an empty one,
and its fault is named when it is read, together with those of the other files.
"""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from monai_weaksup.errors import InputError
from monai_weaksup.io.dicom.files import dicom_files, explain_dicom_failure, image_headers, read_header
from monai_weaksup.io.dicom.segmentation import is_segmentation
from monai_weaksup.io.formats import Format, require_format


def scan_attribute(scan: Path, keyword: str) -> str:
    """Return an attribute of a scan's first image, such as its `PatientID`."""
    with suppress(InputError):
        if require_format(scan) is Format.DICOM:
            for file, header in image_headers(dicom_files(scan) if scan.is_dir() else [scan]):
                with explain_dicom_failure(file):
                    return str(header.get(keyword) or "")
    return ""


def referenced_series(annotation: Path) -> str:
    """Return the `SeriesInstanceUID` of the scan that a DICOM SEG was drawn on."""
    with suppress(InputError):
        if is_segmentation(annotation):
            with explain_dicom_failure(annotation):
                return str(read_header(annotation).ReferencedSeriesSequence[0].SeriesInstanceUID)
    return ""
