"""What a data set is made of: classes, and cases with their annotation files."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_weaksup.io import stored_files


@dataclass(frozen=True)
class AnnotationSource:
    """One annotation file.

    Attributes:
        path: A label map, a segmentation or markups.
        unlabelled: A label map's value for "not annotated", or `None` if it is a full mask. In a segmentation
            any value stands for the voxels in no segment. Markups are never a full mask.
        rater: Whose vote it is, if the data set's sources are fused instead of overriding each other.
    """

    path: Path
    unlabelled: int | None
    rater: str | None = None


class Box(NamedTuple):
    """A box that somebody drew around one structure.

    Attributes:
        channel: The class.
        affine: The 4x4 matrix that maps the cube from 0 to 1 onto the box, in RAS mm.
    """

    channel: int
    affine: np.ndarray


class Bound(NamedTuple):
    """The range of one number that describes a class in one scan.

    Attributes:
        descriptor: A key of `monai_weaksup.losses.DESCRIPTORS`, or `"box_fill"`.
        channel: The class.
        component: Which of the descriptor's numbers it is, such as the axis of a centroid.
        low: The smallest value that is allowed.
        high: The largest.
    """

    descriptor: str
    channel: int
    component: int
    low: float
    high: float


@dataclass(frozen=True)
class Case:
    """One scan and whatever was annotated on it.

    Attributes:
        name: The image's file name without its suffix, unique in the data set.
        image: The scan: a file or a DICOM folder. With one per channel, the first.
        annotations: Its annotation files, in the order of the dataset file. There may be none.
        bounds: What the priors and the table of descriptors say about its classes.
        is_described: Whether that table has a row for it.
        other_channels: The scan's further channels, in order.
        patient: The same for all scans of one person. By default it is the case's name.
    """

    name: str
    image: Path
    annotations: tuple[AnnotationSource, ...] = ()
    bounds: tuple[Bound, ...] = ()
    is_described: bool = False
    other_channels: tuple[Path, ...] = ()
    patient: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "patient", self.patient or self.name)

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that the scan and its annotations are read from, with each slice of a DICOM series."""
        paths = (self.image, *self.other_channels, *(source.path for source in self.annotations))
        return tuple(file for path in paths for file in stored_files(path))

    @property
    def stamps(self) -> tuple[tuple[int, int], ...]:
        """The size and date of each of `files`, which tell when one has changed."""
        return tuple((stat.st_size, stat.st_mtime_ns) for stat in map(Path.stat, self.files))

    @property
    def raters(self) -> tuple[str, ...]:
        """The raters who annotated it, in the order of the dataset file."""
        return tuple(dict.fromkeys(source.rater for source in self.annotations if source.rater))

    @property
    def has_full_mask(self) -> bool:
        """Whether one of its files is declared to label every voxel."""
        return any(source.unlabelled is None for source in self.annotations)

    @property
    def is_supervised(self) -> bool:
        """Whether anything is known about this scan in particular."""
        return bool(self.annotations) or self.is_described
