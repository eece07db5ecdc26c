"""Slightly turned and stretched views of a scan, on which a sound prediction does not change."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional as F

from monai_weaksup.inference.adaptation.scan import Scan

_ANGLE = 0.17  # In radians, about any axis. Thick slices turn only in their plane, and by more.
_IN_PLANE_ANGLE = 0.25
_STRETCH = 0.08


@dataclass(frozen=True)
class View:
    """A linear map about the middle of the grid. It never mirrors, which would swap paired organs.

    Attributes:
        matrix: From the view's voxels to the scan's, 3x3.
    """

    matrix: np.ndarray

    @classmethod
    def draw(cls, scan: Scan, number: int) -> View:
        """Return the view of that number. Each odd one undoes the one before it, so that they balance."""
        rng, spacing = np.random.default_rng(number // 2), np.asarray(scan.spacing)
        axis, stretch = rng.normal(size=3), rng.uniform(-_STRETCH, _STRETCH, 3)
        turn = _ANGLE * axis / np.linalg.norm(axis)
        if scan.slice_axis is not None:
            normal = np.eye(3)[scan.slice_axis]
            turn = normal * _IN_PLANE_ANGLE * rng.uniform(0.5, 1.5)
            stretch = (1 - normal) * _STRETCH * rng.uniform(0.5, 1.5) * (-1) ** (number // 2)
        view = cls(Rotation.from_rotvec(turn).as_matrix() * np.exp(stretch) * spacing / spacing[:, None])
        return view.inverse if number % 2 else view

    @property
    def inverse(self) -> View:
        """The view that undoes this one."""
        return View(np.linalg.inv(self.matrix))

    def apply(self, values: Tensor, outside: Tensor | None = None) -> Tensor:
        """Resample `(B, C, X, Y, Z)`. Beyond its edge take `outside`, or else repeat the edge."""
        half = np.array(values.shape[2:]) / 2
        columns = torch.as_tensor((self.matrix / half[:, None])[::-1].T.copy()).to(values)
        x, y, z = (
            (torch.arange(size).to(values) - (size - 1) / 2)[:, None] * column
            for size, column in zip(values.shape[2:], columns, strict=True)
        )
        grid = (x[:, None, None] + y[:, None] + z).expand(len(values), -1, -1, -1, -1)
        moved = F.grid_sample(values, grid, padding_mode="border", align_corners=False)
        return moved if outside is None else torch.where(grid.abs().amax(-1)[:, None] <= 1, moved, outside)

    def logits(self, scan: Scan, network: nn.Module, plain: Tensor) -> Tensor:
        """Return the logits of this view on the scan's grid, with `plain` where the view saw nothing."""
        return self.inverse.apply(scan.logits(network, self.apply(scan.image)), outside=plain)
