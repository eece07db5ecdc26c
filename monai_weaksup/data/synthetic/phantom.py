"""A small synthetic MR scan with its true mask, for trying things out without a download."""

from __future__ import annotations

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_weaksup.io import Volume

PHANTOM_CLASSES = {1: "body", 2: "tail"}
"""The name of each foreground value in a phantom's mask."""

_SHAPE = (32, 40, 32)
_CENTRE = (np.array(_SHAPE) - 1) / 2


def make_phantom(seed: int) -> tuple[Volume, Volume]:
    """Make an organ with a bright body and a dark tail, in textured tissue, at 1 mm.

    Shape, pose and contrast vary with the seed. A bias field, Rician noise and a spot as bright as
    the body keep a threshold from solving it.

    Returns:
        The image `(1, 32, 40, 32)` and its mask `(32, 40, 32)`, with the values of `PHANTOM_CLASSES`.
    """
    rng = np.random.default_rng(seed)
    position = np.moveaxis(np.indices(_SHAPE), 0, -1) - _CENTRE
    warped = position + np.stack([0.8 * _smooth_noise(rng, 4) for _ in range(3)], axis=-1)
    in_organ = (warped - rng.uniform(-2.5, 2.5, 3)) @ Rotation.from_rotvec(rng.normal(0, 0.2, 3)).as_matrix()

    labels = np.zeros(_SHAPE, np.uint8)
    labels[_ellipsoid(in_organ - (0, -5, 0), rng.uniform(0.85, 1.15, 3) * (4.5, 8.5, 4))] = 2
    labels[_ellipsoid(in_organ - (0, 5, 0), rng.uniform(0.85, 1.15, 3) * (6.5, 6, 5.5))] = 1
    spot = _ellipsoid(warped - rng.choice([-1, 1], 3) * (9, rng.uniform(0, 9), 9), rng.uniform(2, 3, 3))

    tissue = np.where(_ellipsoid(warped, np.array(_SHAPE) * 0.56), 0.55, 0.05)
    bright, dark = rng.uniform(0.85, 1.0), rng.uniform(0.2, 0.3)
    signal = np.select([labels == 2, (labels == 1) | spot], [dark, bright], tissue)
    signal = ndimage.gaussian_filter(signal, 0.6) * (1 + 0.07 * _smooth_noise(rng, 1.5))
    signal *= np.exp(position / _CENTRE @ rng.normal(0, 0.12, 3))
    real, imaginary = rng.normal(0, 0.05, (2, *_SHAPE))
    image = np.hypot(signal + real, imaginary) * rng.uniform(200, 1000)

    affine = from_matvec(np.eye(3), -_CENTRE)
    return Volume(image[None].astype(np.float32), affine), Volume(labels, affine)


def _ellipsoid(position: np.ndarray, radii: np.ndarray) -> np.ndarray:
    return np.linalg.norm(position / radii, axis=-1) <= 1


def _smooth_noise(rng: np.random.Generator, sigma: float) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.standard_normal(_SHAPE), sigma, mode="wrap")
    return noise / noise.std()
