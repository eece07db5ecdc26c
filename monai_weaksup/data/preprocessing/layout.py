"""Turning a scan's array axes and voxel size into the network's, and back."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from nibabel.affines import from_matvec
from torch import Tensor

from monai_weaksup.io import Grid
from monai_weaksup.ops.resize import resize_slabs
from monai_weaksup.plan import Plan
from monai_weaksup.plan.preprocessing import thick_axis

_DIRECTIONS = dict(zip("RASLPI", np.concatenate([np.eye(3), -np.eye(3)]), strict=True))
# Resampling blurs, so a voxel size within this factor of the plan's is kept. Between thick slices
# it would blend different anatomy, so their distance may differ by more.
_KEPT_RATIO = 1.05
_KEPT_SLICE_RATIO = 2.2


@dataclass(frozen=True)
class Layout:
    """How one scan is presented to a network. Both grids fill the same box in the world.

    Attributes:
        scan: The scan's own grid.
        order: The scan's axis behind each of the network's.
        flips: The network's axes that run against the scan's.
        shape: The size along the network's axes after resampling.
    """

    scan: Grid
    order: tuple[int, ...]
    flips: tuple[int, ...]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, scan: Grid, plan: Plan) -> Layout:
        """Return the layout that `plan` gives a scan."""
        is_thick = plan.preprocessing.thick_slices
        order, flips = orient(scan, plan.preprocessing.axes, thick_first=is_thick)
        ratio = scan.spacing[list(order)] / plan.preprocessing.spacing
        kept = [_KEPT_SLICE_RATIO if is_thick else _KEPT_RATIO, _KEPT_RATIO, _KEPT_RATIO]
        size = np.take(scan.shape, order)
        ratio[(np.abs(np.log(ratio)) < np.log(kept)) | (size == 1)] = 1
        return cls(scan, order, flips, tuple(np.rint(size * ratio).clip(min=1).astype(int).tolist()))

    @property
    def grid(self) -> Grid:
        """The grid on which the network sees the scan."""
        size = np.take(self.scan.shape, self.order)
        flipped = np.isin(range(3), self.flips)
        step = np.where(flipped, -size, size) / self.shape
        start = np.where(flipped, size, 0) - 0.5 + step / 2
        permutation = np.eye(3)[:, self.order]
        return Grid(self.shape, self.scan.affine @ from_matvec(permutation * step, permutation @ start))

    def apply(self, image: Tensor) -> Tensor:
        """Carry `(C, X, Y, Z)` floats from the scan's grid to the network's."""
        turned = image.permute(0, *(axis + 1 for axis in self.order)).flip([axis + 1 for axis in self.flips])
        return torch.cat(list(resize_slabs(turned, self.shape)), dim=1).contiguous()

    def restore_slabs(self, values: Tensor) -> Iterator[Tensor]:
        """Resample `(C, *shape)` floats to the scan's voxel size, in slabs along the network's first axis."""
        return resize_slabs(values, [self.scan.shape[axis] for axis in self.order])

    def restore_axes(self, values: Tensor) -> Tensor:
        """Turn `(C, ...)` values of the scan's voxel size back to the scan's array axes."""
        return values.flip([axis + 1 for axis in self.flips]).permute(0, *np.argsort(self.order) + 1)


def orient(scan: Grid, axes: str, *, thick_first: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Find the order and flips that bring a scan's axes nearest to `axes`, without mirroring the anatomy.

    Args:
        scan: The scan's grid.
        axes: The wanted world directions, such as `"SRA"`.
        thick_first: Put thick slices on the first axis, however oblique they are.
    """
    wanted = np.stack([_DIRECTIONS[letter] for letter in axes], axis=1)
    cosines = wanted.T @ scan.affine[:3, :3] / scan.spacing
    orders = list(itertools.permutations(range(3)))
    if thick_first and (first := thick_axis(scan.spacing, scan.shape)) is not None:
        orders = [order for order in orders if order[0] == first]
    turns = (
        (np.trace(turned), order, signs)
        for order in orders
        for signs in itertools.product((1, -1), repeat=3)
        if np.linalg.det(turned := cosines[:, order] * signs) > 0
    )
    _, order, signs = max(turns)
    return order, tuple(axis for axis, sign in enumerate(signs) if sign < 0)
