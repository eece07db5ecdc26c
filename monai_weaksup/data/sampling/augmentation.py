"""Random changes of pose and appearance, drawn from a generator so that they can be replayed."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from monai_weaksup.ops.transfer import send
from monai_weaksup.plan import Plan

_DARKEST = -2.0  # About where zero signal lies after normalisation. A bias field multiplies from there.


@dataclass(frozen=True)
class AugmentationRule:
    """How often and how strongly a patch is changed. Intensities are in the units of a normalised scan.

    Attributes:
        unposed_chance: Such patches keep their pose, so that the network also sees no interpolation.
        rotation: The deviation of the angle about each axis, in radians.
        stretch: The largest logarithm of the stretch along each axis.
        slice_rotation: With thick slices, the deviation of the one angle within them.
        slice_zoom: The largest logarithm of a zoom within them.
        slice_stretch: And of a further stretch along each of their axes.
        bend_chance: Of a random increasing curve on the intensities.
        bend_slope: Its slope differs from 1 by at most this.
        bias_chance: Of a smooth bias field.
        bias: The deviation of its logarithm.
        coarsen_chance: Of imitating thicker slices along one axis.
        coarsen_factors: How many times thicker they are.
        noise_chance: Of Gaussian noise.
        noise: Its largest deviation.
        gain: The deviation of the logarithm of a factor on all intensities.
        offset: The deviation of a shift of them.
        calibrated_strength: Scales `bend_slope`, `gain` and `offset` if a channel has a window.
    """

    unposed_chance: float = 0.3
    rotation: float = 0.12
    stretch: float = 0.12
    slice_rotation: float = 0.5
    slice_zoom: float = 0.2
    slice_stretch: float = 0.05
    bend_chance: float = 0.3
    bend_slope: float = 0.7
    bias_chance: float = 0.3
    bias: float = 0.15
    coarsen_chance: float = 0.15
    coarsen_factors: tuple[float, float] = (1.5, 3.5)
    noise_chance: float = 0.2
    noise: float = 0.35
    gain: float = 0.12
    offset: float = 0.15
    calibrated_strength: float = 0.4


_RULE = AugmentationRule()


def random_pose(rng: np.random.Generator, plan: Plan) -> np.ndarray:
    """Draw a 3x3 matrix from patch voxels to scan voxels: a rotation in mm and a mild stretch.

    It never mirrors, which would swap paired organs, and it leaves thick slices in their planes.
    """
    if rng.random() < _RULE.unposed_chance:
        return np.eye(3)
    if plan.preprocessing.thick_slices:
        angles = np.array([rng.normal(0, _RULE.slice_rotation), 0, 0])
    else:
        angles = rng.normal(0, _RULE.rotation, 3)
    spacing = np.asarray(plan.preprocessing.spacing)
    return Rotation.from_rotvec(angles).as_matrix() * random_stretch(rng, plan) * spacing / spacing[:, None]


def random_stretch(rng: np.random.Generator, plan: Plan) -> np.ndarray:
    """Draw a factor near 1 per axis. Thick slices keep their distance."""
    if plan.preprocessing.thick_slices:
        zoom = rng.uniform(-_RULE.slice_zoom, _RULE.slice_zoom)
        _, *stretches = rng.uniform(-_RULE.slice_stretch, _RULE.slice_stretch, 3)
        return np.exp([0, *(zoom + stretch for stretch in stretches)])
    return np.exp(rng.uniform(-_RULE.stretch, _RULE.stretch, 3))


def random_appearance(image: Tensor, rng: np.random.Generator, plan: Plan) -> Tensor:
    """Return a normalised `(C, X, Y, Z)` patch as another scanner might have shown it.

    A channel with a window is calibrated, so the contrast changes less, and it has no bias field.
    """
    is_calibrated = [channel.window is not None for channel in plan.preprocessing.network_channels]
    strength = _RULE.calibrated_strength if any(is_calibrated) else 1.0
    if rng.random() < _RULE.bend_chance:
        image = _bend_contrast(image, rng, _RULE.bend_slope * strength)
    if not all(is_calibrated) and rng.random() < _RULE.bias_chance:
        log_field = rng.normal(0, _RULE.bias, (1, len(image), 3, 3, 3))
        log_field[:, np.flatnonzero(is_calibrated)] = 0
        field = send(log_field, image.device, torch.float32).exp()
        image = (image - _DARKEST) * _stretch(field, image) + _DARKEST
    if rng.random() < _RULE.coarsen_chance:
        axis = int(rng.integers(1 if plan.preprocessing.thick_slices else 0, 3))
        image = _coarsen(image, axis=axis, factor=rng.uniform(*_RULE.coarsen_factors))
    if rng.random() < _RULE.noise_chance:
        noise = send(rng.standard_normal(image.shape, np.float32), image.device)
        image = image + rng.uniform(0, _RULE.noise) * noise
    return image * np.exp(rng.normal(0, _RULE.gain * strength)) + rng.normal(0, _RULE.offset * strength)


def _bend_contrast(image: Tensor, rng: np.random.Generator, most_slope: float) -> Tensor:
    """Add a random wave, whose slope is too small to swap two intensities."""
    frequency, phase, slope = rng.uniform(0.5, 2), rng.uniform(0, 2 * np.pi), rng.uniform(0, most_slope)
    return image + slope / frequency * torch.sin(frequency * image + phase)


def _coarsen(image: Tensor, *, axis: int, factor: float) -> Tensor:
    """Imitate thicker slices along one axis."""
    shape = list(image.shape[1:])
    shape[axis] = max(round(shape[axis] / factor), 1)
    return _stretch(F.interpolate(image[None], shape, mode="area"), image)


def _stretch(small: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(small, like.shape[1:], mode="trilinear")[0]
