"""Test-time augmentation: slightly turned and stretched views, and how well their predictions agree."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor, nn
from torch.nn import functional as F

from monai_weaksup.inference.adaptation.scan import Labels, Scan, probabilities_of
from monai_weaksup.inference.adaptation.settings import VIEWS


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
        axis, stretch = rng.normal(size=3), rng.uniform(-VIEWS.stretch, VIEWS.stretch, 3)
        turn = VIEWS.angle * axis / np.linalg.norm(axis)
        if scan.thick_axis is not None:
            normal = np.eye(3)[scan.thick_axis]
            turn = normal * VIEWS.in_plane_angle * rng.uniform(0.5, 1.5)
            stretch = (1 - normal) * VIEWS.stretch * rng.uniform(0.5, 1.5) * (-1) ** (number // 2)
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


@dataclass(frozen=True)
class Ensemble:
    """A prediction averaged over views.

    Attributes:
        logits: The mean over the scan itself and its views.
        labels: The labels of the scan itself.
        stability: The mean Dice between the labels of two views, per foreground class.
        consensus: The Dice that the views' mean probabilities `p` expect of themselves, `sum p^2 / sum p`,
            per foreground class. Doubt within a view lowers it, and so does disagreement between views.
    """

    logits: Tensor
    labels: Labels
    stability: Tensor
    consensus: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, scan: Scan, network: nn.Module, *, views: int = VIEWS.compared) -> Ensemble:
        """Run `network` on the scan and on that many views of it."""
        plain = scan.logits(network).contiguous()
        total, probabilities, labels = plain.clone(), probabilities_of(plain), [Labels.of(plain)]
        for number in range(views):
            view = View.draw(scan, number)
            logits = view.inverse.apply(scan.logits(network, view.apply(scan.image)), outside=plain)
            total += logits
            probabilities += probabilities_of(logits)
            labels.append(Labels.of(logits))
        mean = probabilities[:, 1:].flatten(0, 1).flatten(1) / len(labels)
        return cls(
            total / len(labels),
            labels[0],
            torch.stack([a.dice(b) for a, b in itertools.combinations(labels, 2)]).mean(0),
            (mean.square().sum(1) / mean.sum(1)).nan_to_num(0).cpu(),
        )
