"""Masks that carry names, as 3D Slicer and DICOM store them."""

from __future__ import annotations

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monai_weaksup.io.volume import Grid, Volume, c_ordered

_FIRST_COLOURS = ("e69f00", "009e73", "cc79a7", "f0e442", "d55e00")  # Okabe and Ito's, for all eyes.
_GOLDEN_RATIO = (1 + 5**0.5) / 2  # Steps of it keep neighbouring hues apart.


class Segment(NamedTuple):
    """One named mask.

    Attributes:
        name: What its author called it.
        value: Its value in a label map, unique in the file.
        mask: Returns its voxels. They are built on demand, since a file may have a hundred segments.
    """

    name: str
    value: int
    mask: Callable[[], np.ndarray]


class StoredSegment(NamedTuple):
    """Where a header puts a segment. Before Slicer 4.11 each had a layer to itself, and no value."""

    name: str
    layer: int
    value: int | None


@dataclass(frozen=True)
class Segmentation:
    """Segments on one grid. They may overlap, and voxels may lie in none."""

    grid: Grid
    segments: tuple[Segment, ...]

    def flatten(self, label_of: Callable[[Segment], int], fill: int = 0) -> Volume:
        """Return one label map.

        Where segments overlap, the smaller one wins, so a lesion survives inside its organ whichever
        comes first in the file. Label 0 wins nowhere.

        Args:
            label_of: Gives a segment's label. It is not asked about empty ones.
            fill: The label of voxels in no segment.
        """
        sizes = ((np.count_nonzero(segment.mask()), segment) for segment in self.segments)
        painted = [(label_of(segment), size, segment) for size, segment in sizes if size]
        highest = max((label for label, _, _ in painted), default=0)
        labels = np.full(self.grid.shape, fill, np.int16 if highest < 2**15 else np.int32, order="F")
        for label, _, segment in sorted(painted, key=lambda item: (item[0] != 0, -item[1], item[0])):
            np.copyto(labels, label, where=segment.mask())
        return Volume(c_ordered(labels), self.grid.affine, self.grid.shown_at)


def unique_values(values: Sequence[int]) -> Sequence[int]:
    """Return the segments' stored values or, where those repeat, their positions from 1."""
    return values if len(set(values)) == len(values) else range(1, len(values) + 1)


def class_colour(number: int) -> tuple[int, ...]:
    """Return the red, green and blue bytes of the first, second and further foreground class."""
    if number <= len(_FIRST_COLOURS):
        return tuple(bytes.fromhex(_FIRST_COLOURS[number - 1]))
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number / _GOLDEN_RATIO % 1, 0.7, 0.95))
