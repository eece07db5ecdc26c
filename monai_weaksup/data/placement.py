"""How two grids lie relative to each other."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from nibabel.orientations import aff2axcodes

from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid

Box = tuple[slice, ...]
"""A range of voxels along each axis."""


def voxel_transform(source: Grid, target: Grid) -> np.ndarray:
    """Return the 4x4 matrix from voxel coordinates of `source` to those of `target`."""
    return np.linalg.solve(target.affine, source.affine)


def corners_in(source: Grid, target: Grid) -> np.ndarray:
    """Return the eight outer corners of `source` in voxel coordinates of `target`, as `(8, 3)`."""
    corners = list(itertools.product(*[(-0.5, size - 0.5) for size in source.shape]))
    return apply_affine(voxel_transform(source, target), corners)


def overlap(source: Grid, target: Grid) -> Box | None:
    """Return the box around the voxels of `target` that `source` reaches into, if there are any."""
    corners = corners_in(source, target) + 0.5
    start = np.maximum(np.floor(corners.min(axis=0)), 0).astype(int)
    stop = np.minimum(np.ceil(corners.max(axis=0)), target.shape).astype(int)
    return tuple(map(slice, start.tolist(), stop.tolist())) if np.all(start < stop) else None


def bounding_box(mask: np.ndarray, margin: int = 0) -> Box | None:
    """Return the box around a mask's true voxels, grown by `margin` within the array, if there are any."""
    box = []
    for size in mask.shape:
        occupied = np.flatnonzero(mask.reshape(size, -1).any(axis=1))
        if occupied.size == 0:
            return None
        box.append(slice(max(int(occupied[0]) - margin, 0), min(int(occupied[-1]) + 1 + margin, size)))
        mask = np.asarray(mask.any(axis=0))
    return tuple(box)


def crop_grid(grid: Grid, box: Box) -> Grid:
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


def require_same_place(path: Path, grid: Grid, other_path: Path, other: Grid) -> None:
    """Refuse a label map that cannot belong to another file.

    Any crop, orientation or spacing is fine. But two files of one shape must fill the same box to
    within half a voxel, since otherwise one of them has almost surely lost its header.

    Raises:
        InputError: The grids do not overlap, or have one shape in different places.
    """
    if overlap(grid, other) is None:
        problem = f"does not overlap {other_path}"
    elif grid.shape == other.shape and not _fill_same_box(grid, other):
        problem = f"has the shape of {other_path} but another affine"
    else:
        return
    raise InputError(
        f"{path} {problem}: {_describe(grid)}, against {_describe(other)}. "
        "Was it made for another scan, or saved without the scan's geometry?"
    )


def _fill_same_box(grid: Grid, other: Grid) -> bool:
    offsets = corners_in(grid, other)[:, None] - corners_in(other, other)
    return bool(np.all(np.abs(offsets).max(axis=2).min(axis=1) <= 0.5))


def _describe(grid: Grid) -> str:
    shape = "x".join(map(str, grid.shape))
    spacing = "x".join(f"{size:.4g}" for size in grid.spacing)
    origin = ", ".join(f"{coordinate:.1f}" for coordinate in grid.affine[:3, 3])
    return f"{shape} voxels of {spacing} mm, {''.join(map(str, aff2axcodes(grid.affine)))}, at ({origin})"


def grow(mask: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Dilate a mask by a few voxels per axis. Shifted views are many times faster than a general filter."""
    grown = mask.copy()
    for axis, count in enumerate(voxels):
        planes = grown.swapaxes(0, axis)
        for _ in range(count):
            planes[1:] |= planes[:-1]
            planes[:-1] |= planes[1:]
    return grown
