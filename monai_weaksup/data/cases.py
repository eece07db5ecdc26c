"""What a data set is made of: cases with their annotation files and bounds, as named and as prepared."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_weaksup.io import stored_files
from monai_weaksup.plan import UNLABELLED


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

    @property
    def blank(self) -> int:
        """The channel of the voxels that nobody drew on. A full mask's background is what was left over."""
        return 0 if self.unlabelled is None else UNLABELLED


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

    @property
    def channels(self) -> set[int]:
        """The classes that it is about, which for a ratio are two."""
        return {self.channel, self.component} if self.descriptor == "ratio" else {self.channel}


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


def range_of(
    bounds: Iterable[Bound], descriptor: str, channel: int, component: int = 0
) -> tuple[float, float]:
    """Return the range of one number, which is infinite where nothing limits it."""
    found = [bound for bound in bounds if bound[:3] == (descriptor, channel, component)]
    return max((b.low for b in found), default=-math.inf), min((b.high for b in found), default=math.inf)


def middles(bounds: Sequence[Bound], descriptor: str, channel: int) -> np.ndarray:
    """Return the middle of the range of each of a descriptor's three numbers, or NaN where it is open."""
    ranges = (range_of(bounds, descriptor, channel, axis) for axis in range(3))
    return np.array([(low + high) / 2 if high - low < math.inf else math.nan for low, high in ranges])


def ball_radius_mm(volume_ml: float) -> float:
    """Return the radius of a ball."""
    return (3000 * volume_ml / (4 * math.pi)) ** (1 / 3)


class PreparedCase(NamedTuple):
    """One case on the network's grid.

    Attributes:
        image: Normalised intensities, `(C, X, Y, Z)`.
        annotation: Channel indices `(X, Y, Z)`, and -1 where nobody painted.
        propagated: The same for the labels propagated from its supervision. Empty for a full mask.
        anchors: Labelled voxels to centre patches on, as rows of channel, x, y and z.
        pieces: The separate structures per class, as `count_pieces` returns it.
        affine: The 4x4 matrix from voxel indices to RAS in mm.
        marked: Whether each class is painted.
        known: Whether the labels account for each class. The others may be anywhere.
        trust: The weight that `propagated` deserves late in training, `(1,)`.
        boxes: Records with the fields of `Box`, in voxel indices.
        bounds: Records with the fields of `Bound`.
    """

    image: np.ndarray
    annotation: np.ndarray
    propagated: np.ndarray
    anchors: np.ndarray
    pieces: np.ndarray
    affine: np.ndarray
    marked: np.ndarray
    known: np.ndarray
    trust: np.ndarray
    boxes: np.ndarray
    bounds: np.ndarray

    @property
    def is_full_mask(self) -> bool:
        """Whether every voxel is annotated."""
        return self.propagated.size == 0
