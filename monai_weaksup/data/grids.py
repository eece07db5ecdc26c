"""How grids lie relative to each other, and cropping and growing them."""

from __future__ import annotations

import numpy as np
from nibabel.affines import apply_affine

from monai_weaksup.io import Grid
from monai_weaksup.io.alignment import (
    Crop,
    align,
    corners_in,
    overlap,
    require_geometry,
    voxel_transform,
)

__all__ = [
    "Crop",
    "align",
    "bounding_box",
    "corners_in",
    "crop_grid",
    "extend_grid",
    "grow",
    "overlap",
    "require_geometry",
    "slice_axis",
    "voxel_transform",
]


def bounding_box(mask: np.ndarray, margin: int = 0) -> Crop | None:
    """Return the box around a mask's true voxels, grown by `margin` within the array, if there are any."""
    box = []
    for size in mask.shape:
        occupied = np.flatnonzero(mask.reshape(size, -1).any(axis=1))
        if occupied.size == 0:
            return None
        box.append(slice(max(int(occupied[0]) - margin, 0), min(int(occupied[-1]) + 1 + margin, size)))
        mask = np.asarray(mask.any(axis=0))
    return tuple(box)


def crop_grid(grid: Grid, box: Crop) -> Grid:
    """Return the part of `grid` inside `box`."""
    affine = grid.affine.astype(float)
    affine[:3, 3] = apply_affine(grid.affine, [axis.start for axis in box])
    return Grid(tuple(axis.stop - axis.start for axis in box), affine)


def extend_grid(grid: Grid, other: Grid) -> Grid:
    """Return `grid` with every voxel added whose centre lies in the box around `other`."""
    corners = corners_in(other, grid)
    start = np.minimum(np.ceil(corners.min(axis=0)), 0).astype(int)
    stop = np.maximum(np.ceil(corners.max(axis=0)), grid.shape).astype(int)
    return crop_grid(grid, tuple(map(slice, start.tolist(), stop.tolist())))


def slice_axis(grid: Grid) -> int:
    """Return the axis across a scan's slices: its only flat one, else its coarsest, else its last."""
    coarseness = np.where(np.array(grid.shape) == 1, np.inf, grid.spacing)
    return int(np.flatnonzero(coarseness >= 0.9 * coarseness.max())[-1])


def grow(mask: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Dilate a mask by a few voxels per axis. Shifted views are many times faster than a general filter."""
    grown = mask.copy()
    for axis, count in enumerate(voxels):
        planes = grown.swapaxes(0, axis)
        for _ in range(count):
            planes[1:] |= planes[:-1]
            planes[:-1] |= planes[1:]
    return grown
