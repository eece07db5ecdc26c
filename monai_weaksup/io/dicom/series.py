"""From a folder of DICOM slices, or one multi-frame file, to a volume."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io.checks import refuse_time_series
from monai_weaksup.io.dicom.files import (
    dicom_files,
    explain_dicom_failure,
    image_headers,
    read_frames,
    read_header,
    require_pixels,
)
from monai_weaksup.io.dicom.frames import (
    POSITION_TOLERANCE,
    Frame,
    describe,
    frame_attribute,
    list_frames,
    require_parallel,
    stack_grid,
)
from monai_weaksup.io.formats import Format, file_format, list_folder
from monai_weaksup.io.volume import Grid, Volume, disputed_grid, without_shear

if TYPE_CHECKING:
    from pydicom import Dataset

_SAME_POSITION_MM = 1e-3
_LISTED_SERIES = 4


class Series(NamedTuple):
    """The frames of one scan in the order of its grid's last axis, which follows their normal."""

    frames: list[Frame]
    grid: Grid


def read_series(path: Path) -> Series:
    """Read a scan's headers, and order its slices by position, whatever their names and numbers.

    Raises:
        InputError: The files are not the complete, evenly spaced slices of one volume.
    """
    images = list(image_headers(dicom_files(path) if path.is_dir() else [path]))
    if not images:
        kind = "" if path.is_dir() else f": its modality is {read_header(path).get('Modality')}"
        raise InputError(f"{path} holds no DICOM image{kind}.")
    with explain_dicom_failure(path):
        _require_one_series(path, images)
        for file, header in images:
            _require_grey_slices(file, header)
        frames = [frame for image in images for frame in list_frames(*image, is_alone=len(images) == 1)]
        require_parallel(path, frames)
        normal = frames[0].normal
        frames.sort(key=lambda frame: frame.position @ normal)
        if len(frames) > 1:
            step = _regular_step(path, frames)
        else:
            _refuse_part_of_series(path, frames[0].header)
            thickness = frames[0].measure("SpacingBetweenSlices") or frames[0].measure("SliceThickness")
            step = normal * (thickness or 1)
        require_pixels(images)
    grid = stack_grid(path, frames[0], step, len(frames))
    # 3D Slicer corrects for a tilted gantry. ITK alone does not.
    return Series(frames, disputed_grid(grid.shape, grid.affine, [grid.affine, without_shear(grid.affine)]))


def read_grid(path: Path) -> Grid:
    """Read where the voxels lie."""
    return read_series(path).grid


def read_volume(path: Path, dtype: type | None) -> Volume:
    """Read `(1, X, Y, Z)` with each slice's own modality LUT applied, as `dtype` or else as float32."""
    frames, grid = read_series(path)
    with explain_dicom_failure(path):
        slices: np.ndarray = np.empty(grid.shape[::-1], dtype or np.float32)
        opened, pixels = None, slices
        for frame, values in sorted(zip(frames, slices, strict=True), key=lambda pair: pair[0].path):
            if frame.path != opened:
                opened, pixels = frame.path, read_frames(frame.path)
            values[...] = _to_modality_units(pixels[frame.number], frame)
    return Volume(slices.T[None], grid.affine, grid.shown_at)


def _to_modality_units(stored: np.ndarray, frame: Frame) -> np.ndarray:
    """Apply a frame's modality LUT, which is a table or else a slope and an intercept."""
    tables, slope, intercept = (
        frame_attribute(frame.header, frame.number, "PixelValueTransformationSequence", keyword)
        for keyword in ("ModalityLUTSequence", "RescaleSlope", "RescaleIntercept")
    )
    if not tables:
        return stored * float(slope or frame.header.get("DoseGridScaling") or 1) + float(intercept or 0)
    count, first, _ = tables[0].LUTDescriptor
    count, entries = count % 2**16 or 2**16, tables[0].LUTData
    if isinstance(entries, bytes):
        order = "<" if frame.header.file_meta.TransferSyntaxUID.is_little_endian else ">"
        entries = np.frombuffer(entries, f"{order}u2" if len(entries) >= 2 * count else np.uint8)
    return np.ravel(entries)[(stored.astype(np.int64) - first).clip(0, count - 1)]


def _require_one_series(path: Path, images: Sequence[tuple[Path, Dataset]]) -> None:
    series: dict[str, list[tuple[Path, Dataset]]] = {}
    for image in images:
        series.setdefault(image[1].get("SeriesInstanceUID"), []).append(image)
    if len(series) > 1:
        listed = [_describe_series(path, files) for files in series.values()]
        if len(listed) > _LISTED_SERIES:
            listed[_LISTED_SERIES:] = ["..."]
        raise InputError(
            f"{path} holds {len(series)} series: {', '.join(listed)}. Put each in a folder of its own."
        )


def _describe_series(folder: Path, files: Sequence[tuple[Path, Dataset]]) -> str:
    (first, header), count = files[0], "1 file" if len(files) == 1 else f"{len(files)} files"
    return f"'{header.get('SeriesDescription') or 'unnamed'}' ({count}, such as {first.relative_to(folder)})"


def _require_grey_slices(path: Path, header: Dataset) -> None:
    if not str(header.get("PhotometricInterpretation", "MONOCHROME2")).startswith("MONOCHROME"):
        raise InputError(f"{path} is a colour picture, not a scan.")
    if "MOSAIC" in (header.get("ImageType") or ()):
        raise InputError(f"{path} is a mosaic of slices. Convert it to NIfTI, for example with dcm2niix.")


def _refuse_part_of_series(path: Path, header: Dataset) -> None:
    """Refuse a file that is one slice of many. A viewer would have opened them all."""
    if path.is_dir() or "ImagePositionPatient" not in header:
        return
    others = (file for file in list_folder(path.parent) if file != path and file_format(file) is Format.DICOM)
    their_series = (other.get("SeriesInstanceUID") for _, other in image_headers(others))
    if header.get("SeriesInstanceUID") in their_series:
        raise InputError(f"{path} is one slice of a series. Give its folder instead.")


def _regular_step(path: Path, frames: Sequence[Frame]) -> np.ndarray:
    """Return the vector from each slice to the next. With a tilted gantry it is not their normal."""
    positions = np.array([frame.position for frame in frames])
    gaps = np.diff(positions @ frames[0].normal)
    if (repeats := np.flatnonzero(gaps < _SAME_POSITION_MM)).size:
        _refuse_repeats(path, frames, repeats)
    step = (positions[-1] - positions[0]) / len(gaps)
    errors = positions - positions[0] - np.arange(len(frames))[:, None] * step
    if np.linalg.norm(errors, axis=1).max() <= POSITION_TOLERANCE * gaps.mean():
        return step
    widest, usual = int(gaps.argmax()), np.quantile(gaps, 0.5, method="lower")
    if gaps[widest] > 1.5 * usual:
        raise InputError(
            f"{path} has a missing slice or a change of spacing: {describe(frames[widest])} and "
            f"{describe(frames[widest + 1])} are {gaps[widest]:.4g} mm apart, and most others {usual:.4g} mm."
        )
    raise InputError(
        f"{path} has slices that are unevenly spaced ({gaps.min():.4g} to {gaps.max():.4g} mm apart) or "
        "shifted sideways. Resample it to a regular grid."
    )


def _refuse_repeats(path: Path, frames: Sequence[Frame], repeats: np.ndarray) -> None:
    one, other = frames[repeats[0]], frames[repeats[0] + 1]
    volumes, rest = divmod(len(frames), len(frames) - len(repeats))
    has_same_uid = one.header.get("SOPInstanceUID") == other.header.get("SOPInstanceUID")
    is_copy = has_same_uid and one.path != other.path
    if not rest and not is_copy:
        refuse_time_series(path, volumes)
    raise InputError(
        f"{path} has a duplicated slice: {describe(one)} and {describe(other)} lie in one place. Remove one."
    )
