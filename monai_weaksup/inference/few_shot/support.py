"""Drawing labelled features from the annotated scans."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from monai_weaksup.data.cases import PreparedCase
from monai_weaksup.data.grids import grow
from monai_weaksup.errors import InputError
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.views import View
from monai_weaksup.inference.few_shot.features import Features
from monai_weaksup.inference.few_shot.network import PrototypeNetwork
from monai_weaksup.inference.inferer import VolumeInferer
from monai_weaksup.io import Grid
from monai_weaksup.plan import UNLABELLED, Plan


@dataclass(frozen=True)
class SupportRule:
    """How the annotated scans are sampled and fitted. Lengths are in voxels of a scan's finest axis.

    Attributes:
        views: Of all scans together. One scan alone shows too little of how features vary.
        samples: Per class. The background gets twice that near the structures, and again far from them.
        near: How far from a structure that is.
        move: How far a view is moved, since features depend on where a voxel lies within a stride.
        gain: How much a view's contrast differs.
        bias: How much its brightness does, in standard deviations.
        enough_scans: Few scans understate the variances, so 1 over their number, up to this, is added.
        clustered_directions: The principal components on which the background is split.
        smallest_cluster: A mean of fewer samples would say too much about single voxels.
    """

    views: int = 15
    samples: int = 4000
    near: int = 8
    move: int = 3
    gain: float = 0.2
    bias: float = 0.15
    enough_scans: int = 10
    clustered_directions: int = 64
    smallest_cluster: int = 20


SUPPORT = SupportRule()


class Support(NamedTuple):
    """A sample of the annotated voxels.

    Attributes:
        features: `(N, F)`.
        labels: Channel indices, `(N,)`.
        weights: The share of all annotated voxels that each one stands for, `(N,)`.
        volumes_ml: Each foreground class's volume in each scan, and NaN where it is not known, `(S, K - 1)`.
    """

    features: Tensor
    labels: Tensor
    weights: Tensor
    volumes_ml: Tensor


def draw_support(network: PrototypeNetwork, plan: Plan, cases: Iterable[PreparedCase], count: int) -> Support:
    """Sample each class alike, from `count` scans and from turned, moved and brightened views of them.

    Raises:
        InputError: A class is marked in none of the scans.
    """
    rng, views, device = np.random.default_rng(0), max(SUPPORT.views // count, 1), network.offset.device
    features, labels, weights, volumes_ml = [], [], [], []
    for number, case in enumerate(cases):
        grid = Grid(case.annotation.shape, case.affine)
        volumes_ml.append(np.where(case.known[1:], case.pieces[1:, 1] * grid.voxel_ml, np.nan))
        if not (strata := list(_strata(case, grid))):
            continue
        scan = Scan(torch.tensor(case.image, device=device)[None], grid.spacing.tolist(), VolumeInferer(plan))
        for view in range(views):
            drawn = (stratum.draw(count * views, rng) for stratum in strata)
            voxels, channels, shares = map(np.concatenate, zip(*drawn, strict=True))
            image, points = scan.image, np.column_stack(np.unravel_index(voxels, grid.shape))
            if view:
                image, points = _vary(scan, points, View.draw(scan, number * views + view), rng)
            inside = ((points >= 0) & (points <= np.subtract(grid.shape, 1))).all(1)
            features.append(Features(network, plan, image).at(torch.from_numpy(points[inside])))
            labels.append(channels[inside])
            weights.append(shares[inside])
    for channel, name in enumerate(plan.classes.names):
        if not any(channel in each for each in labels):
            raise InputError(
                f"No scan has a stroke or a mask of '{name}', and every class needs an example. "
                "Strokes count with background strokes around them, or with a `volume_ml` under `priors`."
            )
    return Support(
        torch.cat(features),
        torch.from_numpy(np.concatenate(labels)),
        F.normalize(torch.from_numpy(np.concatenate(weights)).float(), p=1, dim=0),
        torch.from_numpy(np.stack(volumes_ml)).float(),
    )


class _Stratum(NamedTuple):
    """The flat indices of voxels of one class, which are sampled alike."""

    channel: int
    voxels: np.ndarray

    def draw(self, rounds: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return one of that many samples: its voxels, their channel, and how many each stands for."""
        size = min(len(self.voxels), math.ceil(SUPPORT.samples * (1 if self.channel else 2) / rounds))
        drawn = rng.choice(self.voxels, size, replace=False)
        return drawn, np.full(size, self.channel), np.full(size, len(self.voxels) / size)


def _strata(case: PreparedCase, grid: Grid) -> Iterator[_Stratum]:
    """Yield each class that has labels, with the background split into near the structures and far."""
    labels = case.annotation if case.is_full_mask else case.propagated
    if not case.known.all():  # A class that was left out may lie in the background, unless that is a stroke.
        is_stroke = (case.annotation == 0) & (not case.is_full_mask)
        labels = np.where(labels > 0, labels, np.where(is_stroke, 0, UNLABELLED))
    near = grow(labels > 0, np.rint(SUPPORT.near * grid.spacing.min() / grid.spacing).astype(int))
    for channel in range(len(case.known)):
        for part in (labels == channel,) if channel else (near & (labels == 0), ~near & (labels == 0)):
            if part.any():
                yield _Stratum(channel, np.flatnonzero(part))


def _vary(scan: Scan, points: np.ndarray, view: View, rng: np.random.Generator) -> tuple[Tensor, np.ndarray]:
    """Return a view of the scan, and where the points lie in it. Moving points resamples no label."""
    centre = (np.array(scan.image.shape[2:]) - 1) / 2
    move = np.rint(rng.uniform(-SUPPORT.move, SUPPORT.move, 3) * min(scan.spacing) / scan.spacing).astype(int)
    move[np.abs(move) > centre] = 0
    image = F.pad(view.apply(scan.image), np.column_stack([move, -move])[::-1].ravel().tolist())
    image = image * rng.uniform(1 - SUPPORT.gain, 1 + SUPPORT.gain) + rng.normal(0, SUPPORT.bias)
    return image, ((points - centre) @ view.inverse.matrix.T + centre + move).round(6)
