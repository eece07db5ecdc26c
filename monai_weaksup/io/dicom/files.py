"""Finding and opening DICOM files."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io.checks import explain_failure
from monai_weaksup.io.formats import Format, file_format, list_folder
from monai_weaksup.io.sizes import count_bytes, inflate, require_stored

if TYPE_CHECKING:
    from pydicom import Dataset

INSTALL_EXTRA = "pip install 'monai_weaksup[dicom]'"

_SEGMENTATION_CLASSES = {"1.2.840.10008.5.1.4.1.1.66.4", "1.2.840.10008.5.1.4.1.1.66.7"}
_DEFLATED_SYNTAX = b"1.2.840.10008.1.2.1.99"
_MAX_INFLATED_BYTES = 2**28
_META_LENGTH_AT = 140


def dicom_files(folder: Path) -> Iterator[Path]:
    """Yield the DICOM files in a folder and in the folders below it."""
    for path in list_folder(folder):
        if path.is_dir():
            yield from dicom_files(path)
        elif file_format(path) is Format.DICOM:
            yield path


def image_headers(paths: Iterable[Path]) -> Iterator[tuple[Path, Dataset]]:
    """Yield the images among DICOM files, and skip directories, reports, segmentations and the like.

    Raises:
        InputError: A file is unreadable.
    """
    for path in paths:
        header = read_header(path)
        with explain_dicom_failure(path):
            kind = header.file_meta.get("MediaStorageSOPClassUID") or header.get("SOPClassUID")
            if "Rows" not in header and (not kind or "Image" in kind.name or not header):
                raise ValueError("it ends before its pixels")
        if "Rows" in header and not describes_segments(header):
            yield path, header


def describes_segments(header: Dataset) -> bool:
    """Tell whether a header is that of a DICOM SEG."""
    return header.get("SOPClassUID") in _SEGMENTATION_CLASSES


def read_header(path: Path) -> Dataset:
    """Read everything before a file's pixels."""
    import pydicom

    with explain_dicom_failure(path):
        _refuse_deflated_giant(path)
        return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def require_pixels(images: Sequence[tuple[Path, Dataset]]) -> None:
    """Refuse files that are too small for the pixels that their headers declare."""
    declared = stored = 0
    for path, header in images:
        with explain_dicom_failure(path):
            frames = int(header.get("NumberOfFrames") or 1)
            size = frames * header.Rows * header.Columns * header.BitsAllocated // 8
            syntax = header.file_meta.TransferSyntaxUID
            require_stored(size, path.stat().st_size, compressed=syntax.is_compressed or syntax.is_deflated)
            declared, stored = declared + size, stored + path.stat().st_size
            require_stored(declared, stored, compressed=True)  # Many small claims add up.


def _refuse_deflated_giant(path: Path) -> None:
    """Measure a file that is deflated as a whole, since pydicom inflates all of it even for its header."""
    with path.open("rb") as file:
        start = file.read(1024)
        if _DEFLATED_SYNTAX not in start:
            return
        (meta_length,) = struct.unpack_from("<I", start, _META_LENGTH_AT)
        file.seek(_META_LENGTH_AT + 4 + meta_length)
        if count_bytes(inflate(file, -zlib.MAX_WBITS), _MAX_INFLATED_BYTES) > _MAX_INFLATED_BYTES:
            raise InputError(
                f"{path} inflates to more than the limit of {_MAX_INFLATED_BYTES // 2**20} MB for deflated "
                "DICOM. Store it in another transfer syntax."
            )


def read_frames(path: Path) -> np.ndarray:
    """Decode a file's pixels as stored, `(frames, rows, columns)`."""
    import pydicom

    with explain_dicom_failure(path):
        dataset = pydicom.dcmread(path, force=True)
        shape = (int(dataset.get("NumberOfFrames") or 1), dataset.Rows, dataset.Columns)
        syntax = dataset.file_meta.TransferSyntaxUID
        if dataset.BitsAllocated == 1 and syntax.is_little_endian and not syntax.is_compressed:
            # pydicom fails on some frames that do not fill whole bytes.
            bits = np.unpackbits(np.frombuffer(dataset.PixelData, np.uint8), bitorder="little")
            return bits[: math.prod(shape)].reshape(shape)
        try:
            return dataset.pixel_array.reshape(shape)
        except RuntimeError as error:
            raise InputError(
                f"{path} is compressed as {syntax.name}, and is corrupt or needs another decoder. "
                f"The usual ones come with `{INSTALL_EXTRA}`, and pylibjpeg-libjpeg adds 12-bit JPEG."
            ) from error


def explain_dicom_failure(path: Path) -> AbstractContextManager[None]:
    """Name the file when pydicom fails, which it may do on any first access to an attribute."""
    from pydicom.errors import BytesLengthException, InvalidDicomError

    missing = (AttributeError, LookupError, TypeError, NotImplementedError, StopIteration)
    return explain_failure(
        path, "DICOM", InvalidDicomError, BytesLengthException, struct.error, zlib.error, *missing
    )
