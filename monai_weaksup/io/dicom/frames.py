"""Where the frames of DICOM files lie, be it one per file or many."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io.checks import require_sane_header
from monai_weaksup.io.dicom.files import explain_dicom_failure
from monai_weaksup.io.volume import LPS_TO_RAS, Grid

if TYPE_CHECKING:
    from pydicom import Dataset

POSITION_TOLERANCE = 0.2
"""How far a slice may lie off a regular stack, in slices. Scanners round positions to as much as 0.1 mm."""


class Frame(NamedTuple):
    """One slice.

    Attributes:
        path: Its file.
        header: That file's attributes.
        number: Its index among the file's frames.
        position: The centre of its first pixel, in LPS mm.
        steps: The vectors to the next column and to the next row, as rows.
    """

    path: Path
    header: Dataset
    number: int
    position: np.ndarray
    steps: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        """Its columns and rows."""
        return self.header.Columns, self.header.Rows

    @property
    def normal(self) -> np.ndarray:
        """The unit vector that completes a right-handed grid."""
        normal = np.cross(*self.steps)
        return normal / np.linalg.norm(normal)

    def measure(self, keyword: str) -> float:
        """Return `SliceThickness` or `SpacingBetweenSlices` in mm, or 0 if it is not stated."""
        return abs(float(frame_attribute(self.header, self.number, "PixelMeasuresSequence", keyword) or 0))


def frame_attribute(header: Dataset, number: int, group: str, keyword: str) -> Any:
    """Look an attribute up for one frame, then for all frames, then where single-frame files keep it."""
    own = header.get("PerFrameFunctionalGroupsSequence")
    for groups in [*([own[number]] if own else []), *header.get("SharedFunctionalGroupsSequence", [])]:
        for item in groups.get(group) or []:
            if keyword in item:
                return item.get(keyword)
    return header.get(keyword)


def list_frames(path: Path, header: Dataset, *, is_alone: bool) -> list[Frame]:
    """Return a file's frames. A scan of one frame alone, such as a radiograph, needs no position.

    Raises:
        InputError: The frames are too many or have no place.
    """
    with explain_dicom_failure(path):
        count = int(header.get("NumberOfFrames") or 1)
        require_sane_header(path, (header.Columns, header.Rows, count), np.eye(4))
        return [_frame(path, header, number, is_alone and count == 1) for number in range(count)]


def require_parallel(scan: Path, frames: Sequence[Frame]) -> None:
    """Refuse frames that differ in size, or whose pixels drift apart by more than a header's rounding."""
    first = frames[0]
    for frame in frames:
        drift = np.linalg.norm(frame.steps - first.steps, axis=1) / np.linalg.norm(first.steps, axis=1)
        if frame.shape != first.shape or drift @ first.shape > 0.5:
            raise InputError(
                f"{scan} is not one stack of slices: {describe(frame)} and {describe(first)} differ in size, "
                "pixel spacing or orientation. Is one of them a localiser?"
            )


def stack_grid(scan: Path, first: Frame, step: np.ndarray, slices: int) -> Grid:
    """Return the grid of columns, rows and slices that starts at `first` and advances by `step`."""
    affine = np.eye(4)
    affine[:3] = np.column_stack([*first.steps, step, first.position])
    require_sane_header(scan, (*first.shape, slices), affine)
    return Grid((*first.shape, slices), LPS_TO_RAS @ affine)


def describe(frame: Frame) -> str:
    """Name a frame in a message."""
    return frame.path.name + (f" frame {frame.number + 1}" if "NumberOfFrames" in frame.header else "")


def _frame(path: Path, header: Dataset, number: int, is_alone: bool) -> Frame:
    position = frame_attribute(header, number, "PlanePositionSequence", "ImagePositionPatient")
    cosines = frame_attribute(header, number, "PlaneOrientationSequence", "ImageOrientationPatient")
    spacing = frame_attribute(header, number, "PixelMeasuresSequence", "PixelSpacing")
    spacing = spacing or header.get("ImagerPixelSpacing")
    if is_alone:
        position, cosines, spacing = position or (0, 0, 0), cosines or (1, 0, 0, 0, 1, 0), spacing or (1, 1)
    offsets = header.get("GridFrameOffsetVector")
    if not (position and cosines and spacing) or (
        number and not offsets and "PerFrameFunctionalGroupsSequence" not in header
    ):
        raise InputError(
            f"{path} does not state the position, orientation and pixel spacing of each slice. "
            "Is it a cine loop or a screen capture, or did an anonymiser remove them?"
        )
    axes = np.array(cosines, float).reshape(2, 3)
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)  # Cosines are often rounded to a few digits.
    steps = axes * np.array(spacing, float).reshape(2, 1)[::-1]  # The distance between rows comes first.
    origin = np.array(position, float).reshape(3)
    if number and offsets:
        origin += np.cross(*axes) * (offsets[number] - offsets[0])
    if not np.isfinite(origin).all() or not np.linalg.norm(np.cross(*steps)) > 0:
        raise InputError(f"{path} has no usable geometry: its orientation or pixel spacing is degenerate.")
    return Frame(path, header, number, origin, steps)
