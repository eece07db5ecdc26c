"""Simulated mistakes in label maps, for `noisy_labels.py` and `raters.py`.

Lengths are in the scan's finest voxels, so nothing moves across thick slices.
"""

from __future__ import annotations

import numpy as np
from scipy import ndimage

CORRUPTIONS = ("shifted", "eroded", "classes swapped", "shifted", "eroded", "scans swapped")
"""What the corrupted cases get, in turn: a third each is shifted, eroded and swapped."""

_SHIFT_VOXELS = 3


def corrupt(
    kind: str, mask: np.ndarray, other: np.ndarray, spacing: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a wrong version of a mask whose classes are 1, 2 and so on. `other` is another patient's."""
    if kind == "shifted":
        direction = rng.normal(size=3) * (spacing < 2 * spacing.min())
        return ndimage.shift(mask, np.rint(_SHIFT_VOXELS * direction / np.linalg.norm(direction)), order=0)
    if kind == "eroded":  # Each class loses one layer of voxels.
        return sum(k * ndimage.binary_erosion(mask == k, _cross(spacing)) for k in range(1, mask.max() + 1))
    if kind == "classes swapped":
        first, second = rng.choice(np.arange(1, mask.max() + 1), 2, replace=False)
        return np.where(mask == first, second, np.where(mask == second, first, mask))
    offset = (np.array(other.shape) - mask.shape) // 2
    return ndimage.affine_transform(other, np.ones(3), offset, mask.shape, order=0)


PANELS = {
    "unsteady": ({"wobble": 0.6}, {"wobble": 1.0}, {"wobble": 1.6}),
    "one expert": ({"wobble": 0.35}, {"wobble": 1.4}, {"wobble": 1.6}),
    "nearly equal": ({"wobble": 0.8}, {"wobble": 0.9}, {"wobble": 1.0}),
    "generous and strict": ({"wobble": 0.6}, {"wobble": 0.8, "grow": 1}, {"wobble": 1.0, "grow": -1}),
    "two generous": ({"wobble": 0.6}, {"wobble": 0.8, "grow": 1}, {"wobble": 1.2, "grow": 1}),
    "speckled": ({"speckle": 0.05}, {"speckle": 0.15}, {"speckle": 0.3}),
    "mixing up classes": ({"wobble": 0.6}, {"wobble": 0.8, "swap": 0.2}, {"wobble": 1.0, "swap": 0.4}),
    "abstaining": ({"wobble": 0.6, "skip": 0.3}, {"wobble": 1.0, "slices": 0.5}, {"wobble": 1.6}),
}
"""Three raters each, as arguments of `rate`."""

_WOBBLE_VOXELS = 4  # The length over which an outline errs the same way.


def rate(
    mask: np.ndarray,
    spacing: np.ndarray,
    rng: np.random.Generator,
    *,
    wobble: float = 0,
    grow: int = 0,
    speckle: float = 0,
    swap: float = 0,
    skip: float = 0,
    slices: float = 0,
) -> np.ndarray:
    """Return what a simulated rater draws, with -1 where they abstain.

    Args:
        mask: The truth.
        spacing: Its voxel size.
        rng: Draws the mistakes.
        wobble: The standard deviation of a smooth displacement along each axis.
        grow: 1 adds a layer of voxels to the foreground, and -1 removes one.
        speckle: The share of voxels that get another class at random.
        swap: The share of scans in which two classes are swapped.
        skip: The share of scans that are left out.
        slices: The share of slices that are left out.
    """
    scale, classes = spacing.min() / spacing, int(mask.max()) + 1
    fields = ndimage.gaussian_filter(
        rng.normal(size=(3, *mask.shape)), [0, *_WOBBLE_VOXELS * scale], mode="wrap"
    )
    moved = np.indices(mask.shape) + wobble * scale.reshape(3, 1, 1, 1) * fields / fields.std()
    drawn = ndimage.map_coordinates(mask.astype(np.int16), moved, order=0, mode="nearest")
    if grow > 0:
        drawn = np.where(drawn > 0, drawn, ndimage.grey_dilation(drawn, footprint=_cross(spacing)))
    elif grow < 0:
        drawn *= ndimage.binary_erosion(drawn > 0, _cross(spacing))
    if rng.random() < swap:
        drawn = corrupt("classes swapped", drawn, drawn, spacing, rng)
    drawn = (drawn + (rng.random(mask.shape) < speckle) * rng.integers(1, classes, mask.shape)) % classes
    drawn[..., (rng.random(mask.shape[2]) < slices) | (rng.random() < skip)] = -1
    return drawn.astype(np.int16)


def _cross(spacing: np.ndarray) -> np.ndarray:
    """Return a voxel and those that share a face with it, except across thick slices."""
    within = tuple(slice(None) if mm < 2 * spacing.min() else slice(1, 2) for mm in spacing)
    return ndimage.generate_binary_structure(3, 1)[within]
