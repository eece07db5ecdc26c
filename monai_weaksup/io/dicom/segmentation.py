"""Reading DICOM SEG: binary, fractional or label map, with any of its empty frames left out."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io.dicom.files import (
    describes_segments,
    explain_dicom_failure,
    read_frames,
    read_header,
    require_pixels,
)
from monai_weaksup.io.dicom.frames import (
    POSITION_TOLERANCE,
    Frame,
    frame_attribute,
    list_frames,
    require_parallel,
    stack_grid,
)
from monai_weaksup.io.formats import Format, file_format
from monai_weaksup.io.segments import Segment, Segmentation, unique_values
from monai_weaksup.io.volume import LPS_TO_RAS, Grid

if TYPE_CHECKING:
    from pydicom import Dataset

VALUE_PREFIX = "Label value "
"""Starts the description that keeps a class's value, since segments must be numbered 1, 2, 3 and so on."""

_SAME_SLICE_MM = 0.01
_MAX_OMITTED_SLICES = 4096


def is_segmentation(path: Path) -> bool:
    """Tell whether a path is a DICOM SEG file."""
    if file_format(path) is not Format.DICOM or not path.is_file():
        return False
    with explain_dicom_failure(path):
        return describes_segments(read_header(path))


def read_names(path: Path) -> dict[int, str]:
    """Read each segment's name by its value."""
    with explain_dicom_failure(path):
        return dict(_describe_segments(read_header(path)).values())


def read_grid(path: Path) -> Grid:
    """Read the grid from the first frame to the last."""
    with explain_dicom_failure(path):
        return _stack(path, list_frames(path, read_header(path), is_alone=False), None)[0]


def read_segmentation(path: Path, scan: Grid | None) -> Segmentation:
    """Read the segments. A fractional one holds the voxels above one half."""
    header = read_header(path)
    with explain_dicom_failure(path):
        frames = list_frames(path, header, is_alone=False)
        grid, slices = _stack(path, frames, scan)
        described = _describe_segments(header)
        owners = [
            frame_attribute(header, frame.number, "SegmentIdentificationSequence", "ReferencedSegmentNumber")
            for frame in frames
        ]
        is_label_map = header.SegmentationType == "LABELMAP"
        if not is_label_map and not set(owners) <= set(described):
            raise ValueError("a frame belongs to none of its segments")
        half = int(header.get("MaximumFractionalValue") or 1) // 2
    pixels = read_frames(path)

    def mask(number: int) -> np.ndarray:
        voxels = np.zeros(grid.shape[::-1], bool)
        for values, index, owner in zip(pixels, slices, owners, strict=True):
            if is_label_map or owner == number:
                voxels[index] |= values == number if is_label_map else values > half
        return voxels.T

    segments = (Segment(name, value, partial(mask, number)) for number, (value, name) in described.items())
    return Segmentation(grid, tuple(segments))


def _describe_segments(header: Dataset) -> dict[int, tuple[int, str]]:
    """Return each segment's value and name by its number, without the padding of a label map."""
    items = [
        item for item in header.SegmentSequence if item.SegmentNumber != header.get("PixelPaddingValue", 0)
    ]
    kept = (re.fullmatch(rf"{VALUE_PREFIX}(\d+)", item.get("SegmentDescription") or "") for item in items)
    values = [int(match[1]) if match else item.SegmentNumber for match, item in zip(kept, items, strict=True)]
    return {
        item.SegmentNumber: (
            value,
            str(item.get("SegmentLabel") or item.SegmentedPropertyTypeCodeSequence[0].CodeMeaning),
        )
        for item, value in zip(items, unique_values(values), strict=True)
    }


def _stack(path: Path, frames: Sequence[Frame], scan: Grid | None) -> tuple[Grid, np.ndarray]:
    """Return the grid that the frames lie on, and each one's slice in it."""
    require_parallel(path, frames)
    require_pixels([(path, frames[0].header)])
    normal = frames[0].normal
    first = min(frames, key=lambda frame: frame.position @ normal)
    offsets = np.array([frame.position for frame in frames]) - first.position
    depths = offsets @ normal
    gaps = np.diff(np.sort(depths))
    # Frames may be left out, so their gaps are the last resort for the spacing.
    spacings = [
        first.measure("SpacingBetweenSlices"),
        _spacing_along(normal, scan),
        first.measure("SliceThickness"),
        min(gaps[gaps > _SAME_SLICE_MM], default=1),
    ]
    for spacing in filter(None, spacings):
        slices = np.rint(depths / spacing).astype(int)
        step = offsets[slices.argmax()] / slices.max() if slices.max() else normal * spacing
        errors = np.linalg.norm(offsets - slices[:, None] * step, axis=1)
        if max(errors.max(), abs(step @ normal - spacing)) <= POSITION_TOLERANCE * spacing:
            if slices.max() > len(frames) + _MAX_OMITTED_SLICES:
                raise InputError(f"{path} leaves out more slices than the limit of {_MAX_OMITTED_SLICES:,}.")
            return stack_grid(path, first, step, int(slices.max()) + 1), slices
    raise InputError(f"{path} has frames that lie on no regular grid.")


def _spacing_along(normal: np.ndarray, scan: Grid | None) -> float:
    """Return how far apart a scan's planes are along an LPS direction, or 0 if none of them face it."""
    if scan is None:
        return 0
    advances = np.abs(normal @ (LPS_TO_RAS @ scan.affine)[:3, :3])
    return float(advances.max()) if np.count_nonzero(advances > 0.01 * scan.spacing) == 1 else 0
