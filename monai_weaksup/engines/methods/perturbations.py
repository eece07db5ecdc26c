"""Changes that move patches and their targets alike, on the device that holds them.

Image and target are the channels of one tensor, `(B, C + K, X, Y, Z)`. Voxels that are emptied become zero,
which is the mean intensity and also means "no target".
"""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from monai.transforms import MixUp
from monai.transforms.regularization.array import Mixer
from torch import Tensor
from torch.nn import functional as F

from monai_weaksup.data.sampling.augmentation import random_pose
from monai_weaksup.ops.transfer import send
from monai_weaksup.plan import Plan

Perturbation = Callable[[Tensor, Tensor, np.random.Generator], Tensor]
"""Takes unannotated patches, as many annotated ones to mix in, and a generator. Returns the former."""

_KNOTS = np.stack(np.meshgrid(*[np.linspace(-1, 1, 5)] * 3, indexing="ij"))


@dataclass(frozen=True)
class CopyPaste:
    """Show an annotated patch inside a random box and an unannotated one outside it, or the reverse.

    The true labels then continue into the pseudo-labels, which keeps those from eroding (Bai et al. 2023).

    Attributes:
        side: The box's side, as a share of the patch's.
    """

    side: float = 2 / 3

    def __call__(self, layers: Tensor, annotated: Tensor, rng: np.random.Generator) -> Tensor:
        shape = np.array(layers.shape[2:])
        size, mixed = np.rint(shape * self.side).astype(int), []
        for pair in zip(layers, annotated, strict=True):
            outside, inside = pair if rng.random() < 0.5 else pair[::-1]
            where = box(rng.integers(shape - size + 1), size)
            mixed.append(outside.clone())
            mixed[-1][where] = inside[where]
        return torch.stack(mixed)


@dataclass(frozen=True)
class Mixing:
    """Apply MONAI's `MixUp`, `CutMix` or `CutOut`, among annotated and unannotated patches.

    Attributes:
        mixer: One of those classes.
        alpha: The share that is mixed in follows Beta(alpha, alpha).
    """

    mixer: type[Mixer]
    alpha: float = 1.0

    def __call__(self, layers: Tensor, annotated: Tensor, rng: np.random.Generator) -> Tensor:
        both = torch.cat([layers, annotated])
        mixer = self.mixer(len(both), self.alpha)
        mixer.set_random_state(int(rng.integers(2**32))).randomize(both)
        if self.mixer is not MixUp:
            with warnings.catch_warnings():  # It is about MONAI's code, which users cannot change.
                warnings.filterwarnings("ignore", "Using a non-tuple sequence")
                return mixer.apply(both)[: len(layers)]
        # Its weights stay on the CPU, so it mixes an identity matrix there.
        weights = mixer.apply(torch.eye(len(both))[..., None, None]).flatten(1)[: len(layers)]
        return torch.tensordot(send(weights, both.device), both, 1)


@dataclass(frozen=True)
class Deformation:
    """Turn, stretch and bend each patch, so that it shows the anatomy of somebody else.

    Attributes:
        plan: Gives the spacing. Thick slices stay in their planes.
        bend: The standard deviation of the smooth displacement, as a share of the patch's side.
    """

    plan: Plan
    bend: float = 0.04

    def __repr__(self) -> str:
        return f"Deformation(bend={self.bend})"

    def __call__(self, layers: Tensor, annotated: Tensor | None, rng: np.random.Generator) -> Tensor:
        half = np.maximum(np.array(layers.shape[2:]) - 1, 1) / 2
        poses = np.stack([random_pose(rng, self.plan) * half / half[:, None] for _ in range(len(layers))])
        bends = rng.normal(0, 2 * self.bend, (len(layers), *_KNOTS.shape))
        if self.plan.preprocessing.thick_slices:
            bends[:, 0] = 0
        return _resample(layers, np.einsum("bij,j...->bi...", poses, _KNOTS) + bends)


def box(start: np.ndarray, size: np.ndarray) -> tuple[slice, ...]:
    """Return the index of a box in a `(C, X, Y, Z)` patch."""
    return slice(None), *map(slice, start, start + size)


def zoom(layers: Tensor, factor: float, plan: Plan) -> Tensor:
    """Magnify patches about their centres, but not across thick slices."""
    if factor == 1:
        return layers
    factors = np.reshape([1 if plan.preprocessing.thick_slices else factor, factor, factor], (3, 1, 1, 1))
    return _resample(layers, np.stack([_KNOTS / factors] * len(layers)))


def _resample(layers: Tensor, sources: np.ndarray) -> Tensor:
    """Interpolate linearly, given where each knot comes from: `(B, 3, 5, 5, 5)`, from -1 to 1."""
    coarse = send(sources[:, ::-1].astype(np.float32), layers.device)
    grid = F.interpolate(coarse, layers.shape[2:], mode="trilinear", align_corners=True)
    return F.grid_sample(layers, grid.movedim(1, -1), align_corners=True)
