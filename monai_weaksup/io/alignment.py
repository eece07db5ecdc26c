"""Whether and where two grids meet."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from nibabel.orientations import aff2axcodes

from monai_weaksup.errors import InputError
from monai_weaksup.io.volume import Grid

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


def require_same_place(path: Path, grid: Grid, other_path: Path, other: Grid) -> None:
    """Refuse a volume that cannot belong to another file.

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
