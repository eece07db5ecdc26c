"""Arrays that know where they are in the world."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
"""From the coordinates of DICOM, ITK and Slicer's files to ours. It is its own inverse."""


@dataclass(frozen=True, eq=False)
class Grid:
    """A box of voxels in world space.

    Attributes:
        shape: Voxels along each of the three axes.
        affine: The 4x4 matrix from voxel indices to RAS coordinates in mm.
    """

    shape: tuple[int, ...]
    affine: np.ndarray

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
    """

    data: np.ndarray
    affine: np.ndarray

    @property
    def grid(self) -> Grid:
        """The grid that the values lie on."""
        return Grid(self.data.shape[-3:], self.affine)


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
