"""What the audit measures of one case."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monai_weaksup.data.cases import Box
from monai_weaksup.data.grids import sample_voxels
from monai_weaksup.io import Grid, Volume

PERCENTILES = (0.5, 25, 50, 75, 99.5)
"""Where `CaseFacts.intensities` samples a scan's distribution."""

_SAMPLED_VOXELS = 20_000


class Content(NamedTuple):
    """A case to look at: its scan, within the window if it is CT, channel indices on its grid, and boxes."""

    image: Volume
    labels: Volume
    boxes: Sequence[Box]


@dataclass(frozen=True)
class CaseFacts:
    """The few numbers that remain of a case once it has been read.

    Attributes:
        grid: The scan's grid.
        intensities: The `PERCENTILES` of its first channel.
        contrast: Per channel, the mean under its marks in deviations from the scan's mean, or NaN.
        digest: The same for scans with the same voxels.
        voxels: Annotated voxels per channel.
        boxes: Boxes per channel.
        overruled: Per channel, the annotated voxels that get another class on the plan's grid. It is None
            if the case is not resampled.
    """

    grid: Grid
    intensities: np.ndarray
    contrast: np.ndarray
    digest: bytes
    voxels: np.ndarray
    boxes: np.ndarray
    overruled: np.ndarray | None = None

    @property
    def shares(self) -> np.ndarray:
        """The share of the scan's voxels that is annotated as each channel."""
        return self.voxels / np.prod(self.grid.shape)

    @property
    def is_full_mask(self) -> bool:
        """Whether every voxel is annotated."""
        return bool(self.voxels.sum() == np.prod(self.grid.shape))


def measure_case(content: Content, classes: int) -> CaseFacts:
    """Return the facts of a case whose labels have this many classes."""
    grey, labels = content.image.data[0].ravel(), content.labels.data.ravel()
    sample = sample_voxels(grey, _SAMPLED_VOXELS).astype(float)
    painted = np.flatnonzero(labels > 0)
    voxels = np.bincount(labels[painted], minlength=classes)
    with np.errstate(invalid="ignore", divide="ignore"):
        contrast = (
            np.bincount(labels[painted], grey[painted], classes) / voxels - sample.mean()
        ) / sample.std()
    voxels[0] = np.count_nonzero(labels == 0)
    return CaseFacts(
        grid=content.image.grid,
        intensities=np.percentile(sample, PERCENTILES),
        contrast=contrast,
        digest=hashlib.sha256(np.ascontiguousarray(content.image.data).data).digest(),
        voxels=voxels,
        boxes=np.bincount([box.channel for box in content.boxes], minlength=classes),
    )
