"""Linear resampling of a whole volume, a slab at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

_SLAB_VALUES = 2**23


def resize_slabs(volume: Tensor, shape: Sequence[int]) -> Iterator[Tensor]:
    """Yield `volume` at another size in consecutive slabs, so that the whole need never be in memory.

    Both grids fill the same box. An axis that shrinks is smoothed first, which avoids aliasing.

    Args:
        volume: Floats `(C, X, Y, Z)`.
        shape: The new `(X, Y, Z)`.

    Yields:
        Pieces `(C, x, Y, Z)` to be joined along their second axis.
    """
    planes, *plane_shape = shape
    identity = torch.eye(volume.shape[1], device=volume.device)
    weights = _resize_planes(identity[None, None], (planes, len(identity)))[0, 0]
    plane_values = len(volume) * max(math.prod(plane_shape), volume[0, 0].numel())
    for rows in weights.split(max(_SLAB_VALUES // plane_values, 1)):
        first, last = rows.any(0).nonzero()[[0, -1], 0].tolist()
        slab = volume[:, first : last + 1].float()
        if planes != volume.shape[1]:
            slab = (rows[:, first : last + 1] @ slab.flatten(2)).unflatten(2, slab.shape[2:])
        yield _resize_planes(slab, plane_shape)


def _resize_planes(planes: Tensor, shape: Sequence[int]) -> Tensor:
    if planes.shape[2:] == tuple(shape):
        return planes
    shrinks = any(new < old for new, old in zip(shape, planes.shape[2:], strict=True))
    return F.interpolate(planes, tuple(shape), mode="bilinear", antialias=shrinks)
