"""Arrays that know where they are in the world."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From the coordinates of DICOM, ITK and Slicer's files to ours. It is its own inverse."""

_SAME_PLACE_VOXELS = 0.1  # The rounding in a header stays below this.


@dataclass(frozen=True, eq=False)
class Grid:
    """A box of voxels in world space.

    Attributes:
        shape: Voxels along each of the three axes.
        affine: The 4x4 matrix from voxel indices to RAS coordinates in mm.
        shown_at: If programs disagree on where the file lies, the affine in each, 3D Slicer's first.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    shown_at: tuple[np.ndarray, ...] = ()

    @property
    def placements(self) -> tuple[np.ndarray, ...]:
        """The affines that programs give these voxels, 3D Slicer's first."""
        return self.shown_at or (self.affine,)

    @property
    def to_slicer(self) -> np.ndarray:
        """The 4x4 matrix from a place on this grid to where 3D Slicer shows it."""
        return self.shown_at[0] @ np.linalg.inv(self.affine) if self.shown_at else np.eye(4)

    @property
    def spacing(self) -> np.ndarray:
        """Voxel size in mm per axis."""
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel in mL."""
        return abs(float(np.linalg.det(self.affine[:3, :3]))) / 1000


@dataclass(frozen=True, eq=False)
class Volume:
    """Voxel values with their place in the world.

    Attributes:
        data: `(C, X, Y, Z)` for an image, `(X, Y, Z)` for a label map.
        affine: The 4x4 matrix from voxel indices to RAS coordinates in mm.
        shown_at: As for a `Grid`.
    """

    data: np.ndarray
    affine: np.ndarray
    shown_at: tuple[np.ndarray, ...] = ()

    @property
    def grid(self) -> Grid:
        """The grid that the values lie on."""
        return Grid(self.data.shape[-3:], self.affine, self.shown_at)


def same_placement(shape: Sequence[int], affine: np.ndarray, other: np.ndarray) -> bool:
    """Tell whether two affines put each voxel of a grid in one place. The first must not be singular."""
    corners = np.array([(*corner, 1) for corner in itertools.product(*[(0, size - 1) for size in shape])]).T
    return bool(np.abs(np.linalg.solve(affine, other @ corners) - corners).max() <= _SAME_PLACE_VOXELS)


def disputed_grid(shape: tuple[int, ...], affine: np.ndarray, shown_at: Sequence[np.ndarray]) -> Grid:
    """Return a grid that remembers where programs show it, if any shows it elsewhere than at `affine`."""
    usable = [each for each in shown_at if np.isfinite(each).all() and np.linalg.det(each) != 0]
    if all(same_placement(shape, each, affine) for each in usable):
        return Grid(shape, affine)
    return Grid(shape, affine, tuple(usable))


def without_shear(affine: np.ndarray) -> np.ndarray:
    """Return where ITK shows the slices of a tilted gantry: stacked along their normal, as far apart."""
    axes, factors = np.linalg.qr(affine[:3, :3])
    upright = affine.astype(float)
    upright[:3, :3] = axes * np.sign(np.diag(factors)) * np.linalg.norm(affine[:3, :3], axis=0)
    return upright


def c_ordered(values: np.ndarray) -> np.ndarray:
    """Return `(..., X, Y, Z)` values in C order and native byte order, without a copy if they are so.

    Files run along X first. Turning them a compact plane at a time stays within the processor's cache, and
    for a CT is over ten times as fast as `np.ascontiguousarray`.
    """
    if values.flags.c_contiguous and values.dtype.isnative:
        return values
    ordered = np.empty(values.shape, values.dtype.newbyteorder("="))
    for y in range(values.shape[-2]):
        ordered[..., y, :] = values[..., y, :].copy(order="K")
    return ordered
