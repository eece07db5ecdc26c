"""Completing one scan's strokes to a full mask."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage

from monai_weaksup.data.grids import bounding_box
from monai_weaksup.ops import random_walker

_ROUND_ENOUGH = 0.8  # About an ellipse three times as long as it is wide.
_THICK_WALL = 16  # In voxels. A wall of this thickness leaves its strokes as much room as a disc does.

Plane = tuple[slice | int, ...]


def complete_strokes(
    image: np.ndarray, annotation: np.ndarray, *, spacing: Sequence[float] | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Label every voxel with the random walker, without letting thin walls swell.

    Where edges are weak, the walker meets about halfway between two strokes. But strokes in a thin wall,
    such as the myocardium, must lie close to its surface, while those beside it keep their distance. So
    each foreground class's probability is weighted by how round it came out on the painted slices.

    Args:
        image: `(C, X, Y, Z)`.
        annotation: Channel indices `(X, Y, Z)`, and -1 where nobody painted. At least one is painted.
        spacing: Voxel size in mm.

    Returns:
        The channel index of each voxel, and its probability.
    """
    classes = int(annotation.max()) + 1
    guide, seeds = torch.from_numpy(image), torch.from_numpy(annotation)
    scores = random_walker(guide, seeds, num_classes=classes, spacing=tuple(spacing)).numpy()
    labels, _ = _best(scores)
    planes = [labels[plane] for plane in painted_slices(annotation >= 0)]
    for channel in range(1, classes):
        scores[channel] *= min(_roundness([plane == channel for plane in planes]) / _ROUND_ENOUGH, 1) ** 3
    labels, best = _best(scores)
    return labels, best / scores.sum(0)


def painted_slices(painted: np.ndarray) -> list[Plane]:
    """Index the slices, across any axis, that somebody drew on, and not those that strokes merely cross.

    Each painted voxel votes for the fullest of the three slices through it. A slice counts if most of
    its painted voxels vote for it.
    """
    voxels = np.unravel_index(np.flatnonzero(painted), painted.shape)
    counts = [np.bincount(index) for index in voxels]
    choice = np.argmax([count[index] for count, index in zip(counts, voxels, strict=True)], axis=0)
    return [
        (*[slice(None)] * axis, position)
        for axis, (count, index) in enumerate(zip(counts, voxels, strict=True))
        for position in np.flatnonzero(
            2 * np.bincount(index[choice == axis], minlength=len(count)) > count
        ).tolist()
    ]


def _roundness(masks: Sequence[np.ndarray]) -> float:
    """Return the outline that the regions of 2D masks would have as discs, over the one that they have."""
    area = outline = disc_outline = 0.0
    for mask in masks:
        if box := bounding_box(mask):
            padded = np.pad(mask[box], 1)
            areas = np.bincount(ndimage.label(padded, np.ones((3, 3)))[0].ravel())[1:]
            area += areas.sum()
            disc_outline += 2 * np.sqrt(np.pi * areas).sum()
            # A staircase is on average 4 / pi times as long as the curve that it follows.
            outline += np.pi / 4 * sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in (0, 1))
    return max(disc_outline, 2 * area / _THICK_WALL) / outline if area else 1.0


def _best(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index and value of the highest score. Whole planes at a time beat `argmax` several times."""
    labels, best = np.zeros(scores.shape[1:], np.int16), scores.max(0)
    for channel in range(1, len(scores)):
        labels[scores[channel] == best] = channel
    return labels, best
