"""Dropping stray islands from classes that are known to be one structure."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from torch import Tensor

from monai_weaksup.data.placement import bounding_box

_LARGEST_ISLAND = 0.5  # A share of the main piece. Anything larger may be the structure itself.
_TOUCHING = np.ones((3, 3, 3), bool)


def drop_islands(logits: Tensor, groups: Sequence[Sequence[int]]) -> None:
    """Rule each group of channels out of its islands in `(K, X, Y, Z)` logits, in place.

    The next most likely class takes their place, so an island inside another structure leaves no hole.
    """
    labels = logits.max(0).indices.numpy() if groups else np.empty(0)
    for group in groups:
        inside = np.isin(labels, group)
        if box := bounding_box(inside):
            pieces, _ = ndimage.label(inside[box], _TOUCHING)
            sizes = np.bincount(pieces.ravel())
            is_island = sizes < _LARGEST_ISLAND * sizes[1:].max()
            is_island[0] = False
            islands, scores = is_island[pieces], logits.numpy()[:, box[0], box[1], box[2]]
            for channel in group:
                scores[channel][islands] = -np.inf
            labels[box][islands] = scores[:, islands].argmax(0)
