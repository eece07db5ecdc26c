"""Dropping stray islands from classes that are known to be one structure."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from monai_weaksup.data.placement import bounding_box, grow
from monai_weaksup.data.plan import SingleStructure
from monai_weaksup.io import Grid

_LARGEST_ISLAND = 0.5  # A share of the main piece. Anything larger may be the structure itself.
_SLAB_VALUES = 2**23
_TOUCHING = np.ones((3, 3, 3), bool)


def drop_islands(logits: Tensor, structures: Sequence[SingleStructure], grid: Grid) -> None:
    """Rule each structure out of its islands in `(K, X, Y, Z)` logits, in place.

    An island is much smaller than both the main piece and the structure's usual size, so a large false
    region cannot displace the true one. The next most likely class takes its place, so an island inside
    another structure leaves no hole.
    """
    if not structures:
        return
    kind = torch.uint8 if len(logits) <= 256 else torch.int32
    labels = np.concatenate([slab.max(0).indices.to(kind) for slab in slabs_of(logits)])
    for structure in structures:
        group = structure["channels"]
        inside = np.isin(range(len(logits)), group)[labels]
        if box := bounding_box(inside):
            islands = _find_islands(inside[box], structure["island_ml"], grid)
            planes = logits.numpy()[:, box[0], box[1], box[2]].swapaxes(0, 1)
            for scores, found, winners in zip(planes, islands, labels[box], strict=True):
                if found.any():
                    for channel in group:
                        scores[channel][found] = -np.inf
                    winners[found] = scores[:, found].argmax(0)


def slabs_of(values: Tensor) -> Sequence[Tensor]:
    """Split `(K, X, Y, Z)` values along X, into views so small that working on one takes little memory."""
    return values.split(max(_SLAB_VALUES // values[:, 0].numel(), 1), dim=1)


def _find_islands(mask: np.ndarray, island_ml: float, grid: Grid) -> np.ndarray:
    bridge = np.rint(grid.spacing.min() / grid.spacing).astype(int)  # A thin gap does not make an island.
    pieces, _ = ndimage.label(grow(mask, bridge), _TOUCHING)
    pieces *= mask
    sizes = torch.bincount(torch.from_numpy(pieces.ravel())).numpy()  # NumPy would count a copy in 64 bits.
    is_island = sizes < min(_LARGEST_ISLAND * sizes[1:].max(), island_ml / grid.voxel_ml)
    is_island[0] = False
    return is_island[pieces]
