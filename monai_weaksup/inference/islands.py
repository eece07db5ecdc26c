"""Dropping stray islands from classes that are known to be one structure."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_weaksup.data.grids import bounding_box, grow
from monai_weaksup.io import Grid
from monai_weaksup.plan import LabelSpace
from monai_weaksup.plan.measured import SingleStructure

_LARGEST_ISLAND = 0.5  # A share of the main piece. Anything larger may be the structure itself.
_TOUCHING = np.ones((3, 3, 3), bool)


def drop_islands(logits: Tensor, structures: Sequence[SingleStructure], grid: Grid) -> None:
    """Rule each structure out of its islands in `(K, X, Y, Z)` logits, in place.

    An island is much smaller than both the main piece and the structure's usual size, so a large false
    region cannot displace the true one. The next most likely class takes its place, so an island inside
    another structure leaves no hole.
    """
    if not structures:
        return
    labels = np.empty(logits.shape[1:], np.min_scalar_type(len(logits)))
    for winners, scores in zip(labels, logits.unbind(1), strict=True):  # Whole volumes may not fit twice.
        winners[:] = LabelSpace.most_likely(scores, axis=0).numpy()
    for structure in structures:
        is_member = np.isin(range(len(logits)), structure["channels"])
        if box := bounding_box(is_member[labels]):
            scores_in_box = logits.numpy()[:, box[0], box[1], box[2]]
            _drop(scores_in_box, labels[box], is_member, structure["island_ml"], grid)


def _drop(
    logits: np.ndarray, labels: np.ndarray, is_member: np.ndarray, island_ml: float, grid: Grid
) -> None:
    """Do that for the structure of the channels that `is_member` marks, and keep `labels` up to date."""
    bridge = np.rint(grid.spacing.min() / grid.spacing).astype(int)  # A thin gap does not make an island.
    pieces, _ = ndimage.label(grow(is_member[labels], bridge), _TOUCHING)
    pieces *= is_member[labels]
    sizes = torch.bincount(torch.from_numpy(pieces.ravel())).numpy()  # NumPy would count a copy in 64 bits.
    is_island = sizes < min(_LARGEST_ISLAND * sizes[1:].max(), island_ml / grid.voxel_ml)
    is_island[0] = False
    for scores, winners, numbers in zip(logits.swapaxes(0, 1), labels, pieces, strict=True):
        if (islands := is_island[numbers]).any():
            for channel in np.flatnonzero(is_member):
                scores[channel][islands] = -np.inf
            winners[islands] = LabelSpace.most_likely(scores[:, islands], axis=0)
