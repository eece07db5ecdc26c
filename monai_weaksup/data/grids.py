"""Cropping, growing, sampling and finding structures in arrays of voxels and their grids."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import ArrayLike
from scipy import ndimage

from monai_weaksup.io import Grid
from monai_weaksup.io.alignment import Crop, corners_in

_VOTING_VOXELS = 100_000


def bounding_box(mask: np.ndarray, margin: ArrayLike = 0) -> Crop | None:
    """Return the box around a mask's true voxels, if any, grown within the array by a `margin` per axis."""
    box = []
    for size, reach in zip(mask.shape, np.broadcast_to(margin, mask.ndim).tolist(), strict=True):
        occupied = np.flatnonzero(mask.reshape(size, -1).any(axis=1))
        if occupied.size == 0:
            return None
        box.append(slice(max(int(occupied[0]) - reach, 0), min(int(occupied[-1]) + 1 + reach, size)))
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


def grow(mask: np.ndarray, voxels: ArrayLike) -> np.ndarray:
    """Dilate a mask by a few voxels per axis. Shifted views are many times faster than a general filter."""
    grown = mask.copy()
    for axis, count in enumerate(np.broadcast_to(voxels, mask.ndim)):
        planes = grown.swapaxes(0, axis)
        for _ in range(count):
            planes[1:] |= planes[:-1]
            planes[:-1] |= planes[1:]
    return grown


def sample_voxels(values: np.ndarray, count: int) -> np.ndarray:
    """Return `count` of the values, or all if there are no more, as a flat array.

    They are drawn at random, since any regular stride falls in step with some pattern, such as labels on
    every fourth slice. Arrays of one shape are always sampled in the same places.
    """
    if values.size <= count:
        return values.ravel()
    drawn = np.sort(np.random.default_rng(0).integers(values.size, size=count))
    return values.flat[drawn]


def most_common(labels: np.ndarray) -> int:
    """Return the value that fills most of a label map."""
    values, counts = np.unique(sample_voxels(labels, _VOTING_VOXELS), return_counts=True)
    return int(values[counts.argmax()])


class Structure(NamedTuple):
    """Voxels of one class that touch by a face, an edge or a corner.

    Attributes:
        value: The class's value in the mask.
        box: The tightest box around the voxels.
        region: Which voxels of that box belong to the structure.
    """

    value: int
    box: Crop
    region: np.ndarray


def class_boxes(mask: np.ndarray) -> dict[int, Crop]:
    """Return the tightest box around each foreground value of a mask, by ascending value."""
    return {value: box for value, box in enumerate(ndimage.find_objects(mask), start=1) if box}


def find_structures(mask: np.ndarray) -> Iterator[Structure]:
    """Yield the connected structures of a 2D or 3D mask, class by class."""
    for value, outer in class_boxes(mask).items():
        components, _ = ndimage.label(mask[outer] == value, np.ones((3,) * mask.ndim))
        for index, inner in class_boxes(components).items():
            box = tuple(slice(o.start + i.start, o.start + i.stop) for o, i in zip(outer, inner, strict=True))
            yield Structure(value, box, components[inner] == index)
