"""Telling a file's format, and its name without the suffix."""

from __future__ import annotations

import os
from enum import Enum
from pathlib import Path

from monai_weaksup.errors import InputError

_DICOM_PREAMBLE_BYTES = 128


class Format(Enum):
    """A family of files, with its suffixes. Where one suffix ends another, the longer comes first."""

    NIFTI = (".nii.gz", ".nii")
    SLICER_SEGMENTATION = (".seg.nrrd", ".seg.nhdr")
    NRRD = (".nrrd", ".nhdr")
    METAIMAGE = (".mha", ".mhd")
    DICOM = (".dcm", ".dicom", ".ima")
    MARKUPS = (".mrk.json", ".fcsv")
    # These are recognised only to be refused: skipping them would drop cases unseen.
    UNSUPPORTED = (".hdr", ".mgz", ".mgh", ".mnc", ".gipl", ".gipl.gz", ".seg.vtm")


def split_suffix(path: Path) -> tuple[str, Format | None]:
    """Return a file's name without its suffix, and the format that the suffix stands for, if any.

    Example:
        >>> split_suffix(Path("case1.seg.nrrd"))[0]
        'case1'
    """
    for kind in Format:
        for suffix in kind.value:
            if path.name.lower().endswith(suffix):
                return path.name[: -len(suffix)], kind
    return path.name, None


def scan_name(path: Path) -> str:
    """Return a file's name without the suffix of its format, or the name of a DICOM folder."""
    path = Path(os.path.abspath(path))  # noqa: PTH100 (Names `.` and `..`, yet follows no link.)
    return path.name if path.is_dir() else split_suffix(path)[0]


def file_format(path: Path) -> Format | None:
    """Return a file's format by its suffix, or by its first bytes for DICOM, which often has none."""
    kind = split_suffix(path)[1]
    if kind is not None or not path.is_file():
        return kind
    try:
        with path.open("rb") as file:
            file.seek(_DICOM_PREAMBLE_BYTES)
            return Format.DICOM if file.read(4) == b"DICM" else None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def require_format(path: Path) -> Format:
    """Return the format of a file that was asked for. A folder stands for a DICOM series.

    Raises:
        InputError: The path is missing, or its format is not supported.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    kind = Format.DICOM if path.is_dir() else file_format(path)
    if kind is None or kind is Format.UNSUPPORTED:
        raise InputError(
            f"{path} is in no supported format. Convert it to NIfTI (.nii, .nii.gz), NRRD (.nrrd, .nhdr), "
            "MetaImage (.mha, .mhd) or DICOM."
        )
    return kind


def list_folder(folder: Path) -> list[Path]:
    """List a folder by name, without hidden files and the `__MACOSX` that archives leave."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from error
