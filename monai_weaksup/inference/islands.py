"""Dropping stray islands from classes that are known to be one structure."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from torch import Tensor

from monai_weaksup.data.placement import bounding_box, grow
from monai_weaksup.data.plan import SingleStructure
from monai_weaksup.io import Grid

_LARGEST_ISLAND = 0.5  # A share of the main piece. Anything larger may be the structure itself.
_TOUCHING = np.ones((3, 3, 3), bool)


def drop_islands(logits: Tensor, structures: Sequence[SingleStructure], grid: Grid) -> None:
    """Rule each structure out of its islands in `(K, X, Y, Z)` logits, in place.

    An island is much smaller than both the main piece and the structure's usual size, so a large false
    region cannot displace the true one. The next most likely class takes its place, so an island inside
    another structure leaves no hole.
    """
    labels = logits.max(0).indices.numpy() if structures else np.empty(0)
    bridge = np.rint(grid.spacing.min() / grid.spacing).astype(int)  # A thin gap does not make an island.
    for structure in structures:
        group = structure["channels"]
        inside = np.isin(labels, group)
        if box := bounding_box(inside):
            pieces, _ = ndimage.label(grow(inside[box], bridge), _TOUCHING)
            pieces *= inside[box]
            sizes = np.bincount(pieces.ravel())
            is_island = sizes < min(_LARGEST_ISLAND * sizes[1:].max(), structure["island_ml"] / grid.voxel_ml)
            is_island[0] = False
            islands, scores = is_island[pieces], logits.numpy()[:, box[0], box[1], box[2]]
            for channel in group:
                scores[channel][islands] = -np.inf
            labels[box][islands] = scores[:, islands].argmax(0)
