"""Finding scans on disk, naming them and pairing them by name."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from pathlib import Path

from monai_weaksup.errors import InputError

_NIFTI_SUFFIX = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)
_OTHER_VOLUME_SUFFIX = re.compile(r"\.(nrrd|nhdr|mha|mhd|hdr|mgz|mnc)$", re.IGNORECASE)
_SEPARATORS = "_-. "


def find_scans(inputs: Iterable[Path]) -> list[Path]:
    """List the scans among files and folders, sorted by name.

    Folders are not searched recursively. Hidden files and files that are not volumes are skipped.

    Raises:
        InputError: A path is missing, a folder has no scan, a volume is not NIfTI, or two scans
            share a name.
    """
    by_name: dict[str, Path] = {}
    for path in map(Path, inputs):
        for scan in _list_folder(path) if path.is_dir() else [path]:
            require_nifti_file(scan)
            first = by_name.setdefault(scan_name(scan), scan)
            if not first.samefile(scan):
                raise InputError(f"{first} and {scan} are both named '{scan_name(scan)}'. Rename one.")
    return [by_name[name] for name in sorted(by_name)]


def scan_name(path: Path) -> str:
    """Return the file's name without `.nii` or `.nii.gz`."""
    return _NIFTI_SUFFIX.sub("", Path(path).name)


def match_name(name: str, candidates: Container[str]) -> str | None:
    """Return the longest candidate that `name` starts with, up to a separator (`_`, `-`, `.` or space).

    Example:
        >>> match_name("case1_scribble", {"case", "case1"})
        'case1'
        >>> match_name("case10", {"case1"}) is None
        True
    """
    prefixes = [name[:end] for end, character in enumerate(name) if character in _SEPARATORS]
    return next((prefix for prefix in [name, *reversed(prefixes)] if prefix in candidates), None)


def require_nifti_file(path: Path) -> None:
    """Raise `InputError` unless `path` is an existing file with a NIfTI suffix."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir():
        raise InputError(f"{path} is a folder, but one NIfTI file (.nii or .nii.gz) is needed here.")
    require_nifti_suffix(path)


def require_nifti_suffix(path: Path) -> None:
    """Raise `InputError` unless `path` ends in `.nii` or `.nii.gz`."""
    if not _NIFTI_SUFFIX.search(path.name):
        raise InputError(f"{path} is not a NIfTI file. Only .nii and .nii.gz are supported.")


def _list_folder(folder: Path) -> list[Path]:
    try:
        visible = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise InputError(f"{folder} cannot be listed: {error.strerror}.") from error
    # Volumes in other formats stay in the list, to be refused: skipping them would drop cases unseen.
    volumes = [p for p in visible if _NIFTI_SUFFIX.search(p.name) or _OTHER_VOLUME_SUFFIX.search(p.name)]
    if not volumes:
        raise InputError(
            f"{folder} holds no NIfTI file (.nii or .nii.gz). Subfolders are not searched, "
            "and DICOM series need converting to NIfTI first."
        )
    return volumes
