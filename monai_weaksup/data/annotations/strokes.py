"""Measuring strokes: whether labels are strokes at all, and what a coarser grid does to them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from monai_weaksup.data.grids import bounding_box, find_structures, grow
from monai_weaksup.io import Volume
from monai_weaksup.io.alignment import voxel_transform

_SOLID_SHARE = 0.03  # Even a wall three voxels thick has a third of its voxels inside.
_CLEAR_EDGE = 1.0  # In standard deviations, between the voxels under a mark and those beside it.
_CHUNK_VOXELS = 2**20  # Bounds the size of temporary index arrays.


class Damage(NamedTuple):
    """What resampling did to each class's annotations.

    Attributes:
        overruled: Per channel, the annotated voxels that land in a voxel of another class.
        lost: Per channel, the connected strokes, points or structures of which no voxel is left.
    """

    overruled: np.ndarray
    lost: np.ndarray


def is_thin(mask: np.ndarray) -> bool:
    """Tell whether a mask has voxels, but next to none that are surrounded by others."""
    box = bounding_box(mask, margin=1)
    if box is None:
        return False
    inside = ~grow(~mask[box], 1)
    return bool(np.count_nonzero(inside) < _SOLID_SHARE * np.count_nonzero(mask[box]))


def looks_like_strokes(labels: np.ndarray, image: np.ndarray) -> bool:
    """Tell whether marks are thin and lie within tissue. A mask of a vessel or a wall ends at its edges.

    Args:
        labels: `(X, Y, Z)`, positive where something is marked.
        image: The scan on that grid, `(C, X, Y, Z)`.
    """
    marked = labels > 0
    if not is_thin(marked):
        return False
    within_tissue = sum(
        np.count_nonzero(labels == value)
        for value in np.unique(labels[marked])
        if _edge_contrast(labels == value, image) < _CLEAR_EDGE
    )
    return bool(within_tissue > np.count_nonzero(marked) / 2)


def _edge_contrast(mask: np.ndarray, image: np.ndarray) -> float:
    """Return how far the voxels of a mask differ from their neighbours, in the channel that shows it best."""
    box = bounding_box(mask, margin=1) or ()
    mask, image = mask[box], image[(slice(None), *box)]
    under, beside = image[:, mask], image[:, grow(mask, 1) & ~mask]
    deviation = np.sqrt((under.var(axis=1) + beside.var(axis=1)) / 2).clip(min=np.finfo(np.float32).tiny)
    return float(np.max(np.abs(under.mean(axis=1) - beside.mean(axis=1)) / deviation.astype(float)))


def resampling_damage(before: Volume, after: Volume, classes: int, *, first: int = 0) -> Damage:
    """Follow every annotated voxel to the voxel that holds its centre on another grid.

    Args:
        before: Channel indices, and `UNLABELLED`.
        after: The same annotation on a grid that covers that of `before`.
        classes: The number of channels.
        first: The first channel to follow. It is 1 for a full mask, whose background nobody drew.
    """
    damage = Damage(np.zeros(classes, int), np.zeros(classes, int))
    transform, last = voxel_transform(before.grid, after.grid), np.array(after.grid.shape) - 1
    for value, box, region in find_structures(np.where(before.data >= first, before.data + 1, 0)):
        channel, voxels, kept = value - 1, np.flatnonzero(region), 0
        for chunk in np.array_split(voxels, len(voxels) // _CHUNK_VOXELS + 1):
            points = np.column_stack(np.unravel_index(chunk, region.shape)) + [span.start for span in box]
            centres = apply_affine(transform, points)
            # A centre on the face between two voxels belongs to both.
            sides = (np.rint(centres + nudge).astype(int).clip(0, last) for nudge in (-0.01, 0.01))
            kept += int(np.any([after.data[tuple(side.T)] == channel for side in sides], axis=0).sum())
        damage.overruled[channel] += len(voxels) - kept
        if kept == 0:
            damage.lost[channel] += 1
    return damage
