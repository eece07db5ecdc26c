"""Random changes of pose and appearance, drawn from a generator so that they can be replayed."""

from __future__ import annotations

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional as F

from monai_weaksup.ops.transfer import send
from monai_weaksup.plan import Plan

_DARKEST = -2.0  # About where zero signal lies after normalisation. A bias field multiplies from there.


def random_pose(rng: np.random.Generator, plan: Plan) -> np.ndarray:
    """Draw a 3x3 matrix from patch voxels to scan voxels: a rotation in mm and a mild stretch.

    It never mirrors, which would swap paired organs, and it leaves thick slices in their planes.
    Three patches in ten keep their pose, so that the network also sees images without interpolation.
    """
    if rng.random() < 0.3:
        return np.eye(3)
    angles = [rng.normal(0, 0.5), 0, 0] if plan.preprocessing.thick_slices else rng.normal(0, 0.12, 3)
    spacing = np.asarray(plan.preprocessing.spacing)
    return Rotation.from_rotvec(angles).as_matrix() * random_stretch(rng, plan) * spacing / spacing[:, None]


def random_stretch(rng: np.random.Generator, plan: Plan) -> np.ndarray:
    """Draw a factor near 1 per axis. Thick slices keep their distance."""
    if plan.preprocessing.thick_slices:
        return np.exp(np.array([0, 1, 1]) * (rng.uniform(-0.2, 0.2) + rng.uniform(-0.05, 0.05, 3)))
    return np.exp(rng.uniform(-0.12, 0.12, 3))


def random_appearance(image: Tensor, rng: np.random.Generator, plan: Plan) -> Tensor:
    """Return a normalised `(C, X, Y, Z)` patch as another scanner might have shown it.

    A channel with a window is calibrated, so the contrast changes less, and it has no bias field.
    """
    is_calibrated = [scale.window is not None for scale in plan.preprocessing.network_channels]
    strength = 0.4 if any(is_calibrated) else 1.0
    if rng.random() < 0.3:
        image = _bend_contrast(image, rng, strength)
    if not all(is_calibrated) and rng.random() < 0.3:
        log_field = rng.normal(0, 0.15, (1, len(image), 3, 3, 3))
        log_field[:, np.flatnonzero(is_calibrated)] = 0
        field = send(log_field, image.device, torch.float32).exp()
        image = (image - _DARKEST) * _stretch(field, image) + _DARKEST
    if rng.random() < 0.15:
        image = _coarsen(
            image, axis=int(rng.integers(plan.preprocessing.thick_slices, 3)), factor=rng.uniform(1.5, 3.5)
        )
    if rng.random() < 0.2:
        noise = send(rng.standard_normal(image.shape, np.float32), image.device)
        image = image + rng.uniform(0, 0.35) * noise
    return image * np.exp(rng.normal(0, 0.12 * strength)) + rng.normal(0, 0.15 * strength)


def _bend_contrast(image: Tensor, rng: np.random.Generator, strength: float) -> Tensor:
    """Apply a random increasing curve, a wave whose slope stays between 0.3 and 1.7."""
    frequency, phase, slope = rng.uniform(0.5, 2), rng.uniform(0, 2 * np.pi), rng.uniform(0, 0.7 * strength)
    return image + slope / frequency * torch.sin(frequency * image + phase)


def _coarsen(image: Tensor, *, axis: int, factor: float) -> Tensor:
    """Imitate thicker slices along one axis."""
    shape = list(image.shape[1:])
    shape[axis] = max(round(shape[axis] / factor), 1)
    return _stretch(F.interpolate(image[None], shape, mode="area"), image)


def _stretch(small: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(small, like.shape[1:], mode="trilinear")[0]
