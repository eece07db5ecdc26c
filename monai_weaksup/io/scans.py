"""Finding scans and annotations on disk, and pairing them by name."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path

from monai_weaksup.errors import InputError
from monai_weaksup.io import itk
from monai_weaksup.io.channels import first_channels
from monai_weaksup.io.dicom.files import dicom_files, image_headers
from monai_weaksup.io.formats import Format, file_format, list_folder, require_format, scan_name

_SEPARATORS = "_-. "
_NO_SCANS = (None, Format.SLICER_SEGMENTATION, Format.MARKUPS)


def _raise(path: Path, error: InputError) -> None:
    raise error


def find_scans(
    inputs: Path | str | Iterable[Path | str],
    *,
    channels: Sequence[str] | None = None,
    reject: Callable[[Path, InputError], None] = _raise,
) -> list[Path]:
    """List the scans among files and folders, sorted by name.

    A folder's scans are its volume files, its subfolders that hold DICOM, and the folder itself if DICOM
    slices lie in it. Hidden files, segmentations, markups and files that are no volumes are skipped.

    Args:
        inputs: A file or a folder, or several.
        channels: How the names of a scan's files end, if it has one per channel. Only the first of them
            is listed. None recognises nnU-Net's `_0000`, `_0001` and so on, and `()` makes each file a scan.
        reject: Told of a missing file or channel, or an unsupported format, in place of raising the error.

    Raises:
        InputError: A path is missing, a folder has no scan, a volume's format is not supported, a channel
            is missing, or two scans share a name.
    """
    paths = map(Path, [inputs] if isinstance(inputs, str | Path) else inputs)
    return first_channels(_one_per_name(_gather(paths, _scans_in, reject)), channels, reject)


def find_annotations(inputs: Iterable[Path]) -> list[Path]:
    """List the label maps, segmentations and markups among files and folders. Several may share a name.

    Raises:
        InputError: A path is missing, a folder has none, or a volume's format is not supported.
    """
    return _gather(inputs, _annotations_in)


def find_masks(inputs: Iterable[Path]) -> list[Path]:
    """List the label maps and segmentations among files and folders, sorted by name.

    Raises:
        InputError: As `find_annotations`, or two of them share a name.
    """
    return _one_per_name(_gather(inputs, lambda folder: _annotations_in(folder, Format.MARKUPS)))


def stored_files(path: Path) -> list[Path]:
    """Return the files that hold one volume: a series' slices, a header and its raw voxels, or itself."""
    return list(dicom_files(path)) if path.is_dir() else [path, *itk.detached_data(path)]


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


def _gather(
    inputs: Iterable[Path],
    search: Callable[[Path], list[Path]],
    reject: Callable[[Path, InputError], None] = _raise,
) -> list[Path]:
    found = [each for path in map(Path, inputs) for each in (search(path) if path.is_dir() else [path])]
    usable = []
    for path in found:
        try:
            require_format(path)
        except InputError as error:
            reject(path, error)
        else:
            usable.append(path)
    return usable


def _one_per_name(paths: Iterable[Path]) -> list[Path]:
    by_name: dict[str, Path] = {}
    for path in paths:
        first = by_name.setdefault(scan_name(path), path)
        if not first.samefile(path):
            raise InputError(f"{first} and {path} are both named '{scan_name(path)}'. Rename one.")
    return [by_name[name] for name in sorted(by_name)]


def _scans_in(folder: Path) -> list[Path]:
    entries = list_folder(folder)
    formats = {path: file_format(path) for path in entries if not path.is_dir()}
    scans = [path for path, kind in formats.items() if kind not in (*_NO_SCANS, Format.DICOM)]
    for path, frames in _frame_counts(path for path, kind in formats.items() if kind is Format.DICOM):
        if frames == 1:
            return [*(scan for scan in scans if formats[scan] is not Format.DICOM), folder]
        scans.append(path)
    scans += [path for path in entries if path.is_dir() and any(_frame_counts(dicom_files(path)))]
    if not scans:
        raise InputError(
            f"{folder} holds no scan: no NIfTI, NRRD, MetaImage or DICOM image. "
            "Its subfolders are searched for DICOM only."
        )
    return scans


def _frame_counts(files: Iterable[Path]) -> Iterator[tuple[Path, int]]:
    """Yield the DICOM images with their number of frames."""
    for file in files:
        try:
            yield from ((file, int(header.get("NumberOfFrames") or 1)) for _, header in image_headers([file]))
        except ValueError:
            yield file, 1  # A damaged slice is reported when its scan is read, and holds up no other.


def _annotations_in(folder: Path, *skipped: Format) -> list[Path]:
    formats = {path: file_format(path) for path in list_folder(folder) if not path.is_dir()}
    found = [path for path, kind in formats.items() if kind not in (None, *skipped)]
    if not (found := [path for path in found if path.name != "DICOMDIR"]):
        raise InputError(
            f"{folder} holds no annotation: no label map, segmentation or markups. "
            "Subfolders are not searched."
        )
    return found
