"""Boxes of any orientation on a grid of voxels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from monai_weaksup.ops.transfer import send

_ROUNDING = 1e-4


class BoxOnGrid(NamedTuple):
    """The part of a grid around one box.

    Attributes:
        window: The voxels that the box may reach, which may be none.
        position: Where each of them lies along the box's own axes, from 0 to 1 inside, `(D, *window)`.
        inside: Whether its centre is in the box, `window`.
    """

    window: tuple[slice, ...]
    position: Tensor
    inside: Tensor


def box_corners(affine: np.ndarray) -> np.ndarray:
    """Return the `(2^D, D)` corners of the box onto which `affine` maps the cube from 0 to 1."""
    cube = np.array(list(itertools.product((0, 1), repeat=len(affine) - 1)))
    return cube @ affine[:-1, :-1].T + affine[:-1, -1]


def holds_box(affine: np.ndarray, shape: Sequence[int]) -> bool:
    """Tell whether a grid holds all of a box, which `affine` gives in its voxel indices."""
    corners = box_corners(affine) + 0.5
    return bool(np.all((corners > -_ROUNDING) & (corners < np.add(shape, _ROUNDING))))


def place_box(affine: np.ndarray, shape: Sequence[int], device: torch.device | str = "cpu") -> BoxOnGrid:
    """Find the voxels of a box, which `affine` gives in the grid's voxel indices."""
    corners = box_corners(affine)
    start = np.ceil(corners.min(0) - _ROUNDING).clip(0, shape).astype(int).tolist()
    stop = np.floor(corners.max(0) + 1 + _ROUNDING).clip(start, shape).astype(int).tolist()
    inverse = send(np.linalg.inv(affine)[:-1], device, torch.float32)
    *columns, position = inverse.T.view(-1, len(shape), *[1] * len(shape))
    for axis, (column, first, past) in enumerate(zip(columns, start, stop, strict=True)):
        index = torch.arange(first, past, device=device).view(-1, *[1] * (len(shape) - 1 - axis))
        position = position + column * index  # Only the last sum is as large as the window.
    inside = (position - 0.5).abs().amax(0) <= 0.5 + _ROUNDING
    return BoxOnGrid(tuple(map(slice, start, stop)), position, inside)
