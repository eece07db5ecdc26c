"""Choosing the slices of a scan that are worth a look."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.orientations import io_orientation

from monai_weaksup.data.cases import UNLABELLED, Box
from monai_weaksup.data.placement import bounding_box, corners_in, slice_axis
from monai_weaksup.io import Grid, Volume

_MARGIN = 0.1  # Around the labels, as a share of their width.
_LEAST_SHOWN = 0.45  # Of the scan's width, so that a small structure keeps its surroundings.


@dataclass(frozen=True)
class View:
    """Part of one slice, upright: the subject's right, front and top point right or up.

    Attributes:
        grid: Its voxels as `(rows, columns, 1)`, from the top left.
        caption: Which slice it is, and which way it is turned.
    """

    grid: Grid
    caption: str


def choose_views(labels: Volume, boxes: Sequence[Box] = (), *, count: int = 1) -> list[View]:
    """Return up to `count` slices, spread over the foreground, and cropped to what is marked.

    Strokes are shown in the plane that they were drawn in. Without any mark, it is the middle slice.

    Args:
        labels: Channel indices. With `UNLABELLED` voxels they count as strokes, the background's included.
        boxes: Boxes to show as well.
        count: The most slices.
    """
    grid, is_sparse = labels.grid, labels.data.min() == UNLABELLED
    marked = labels.data > (UNLABELLED if is_sparse else 0)
    corners = [corners_in(box_grid(box), grid) for box in boxes]
    axis, weights = slice_axis(grid), np.zeros(grid.shape[slice_axis(grid)])
    if extent := bounding_box(marked):
        marked, foreground = marked[extent], labels.data[extent] > 0
        if is_sparse:
            axis = min([axis, 0, 1, 2], key=lambda other: np.count_nonzero(_per_slice(marked, other)))
        weights = np.zeros(grid.shape[axis])
        weights[extent[axis]] = _per_slice(foreground if foreground.any() else marked, axis)
        corners.append(np.array([(span.start, span.stop - 1) for span in extent]).T)
    for box_corners in corners[: len(boxes)]:
        weights[np.clip(round(box_corners[:, axis].mean()), 0, len(weights) - 1)] += weights.max() + 1
    start, stop = _crop(np.concatenate(corners), grid) if corners else (np.zeros(3), np.array(grid.shape))
    return [_upright(grid, axis, index, start, stop) for index in _busiest(weights, count)]


def box_grid(box: Box) -> Grid:
    """Return the grid whose only voxel is the box."""
    return Grid((1, 1, 1), box.affine @ from_matvec(np.eye(3), np.full(3, 0.5)))


def _per_slice(mask: np.ndarray, axis: int) -> np.ndarray:
    return np.count_nonzero(np.moveaxis(mask, axis, 0), axis=(1, 2))


def _busiest(weights: np.ndarray, count: int) -> list[int]:
    """Split the slices with any weight into `count` runs, and return the heaviest of each."""
    runs = np.array_split(np.flatnonzero(weights), count)
    return [int(run[weights[run].argmax()]) for run in runs if run.size] or [len(weights) // 2]


def _crop(points: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return the first voxel and the end of a cube in mm around `points`, as far as the scan reaches."""
    low, high, shape = points.min(axis=0), points.max(axis=0) + 1, np.array(grid.shape)
    side_mm = np.maximum((1 + 2 * _MARGIN) * (high - low), _LEAST_SHOWN * shape) * grid.spacing
    size = np.minimum(np.ceil(np.sort(side_mm)[-1] / grid.spacing), shape)
    start = np.clip(np.rint((low + high - size) / 2), 0, shape - size)
    return start, start + size


def _upright(grid: Grid, axis: int, index: int, start: np.ndarray, stop: np.ndarray) -> View:
    world_axis, sign = io_orientation(grid.affine).astype(int).T
    across, up = sorted({0, 1, 2} - {axis}, key=lambda other: world_axis[other])
    steps = np.eye(3)[:, [up, across, axis]] * [-sign[up], sign[across], 1]
    first = np.where(steps.sum(axis=1) > 0, start, stop - 1)
    first[axis] = index
    affine = from_matvec(grid.affine[:3, :3] @ steps, apply_affine(grid.affine, first))
    shape = (int(stop[up] - start[up]), int(stop[across] - start[across]), 1)
    turn = f"{'RAS'[world_axis[up]]}↑ {'RAS'[world_axis[across]]}→"
    return View(Grid(shape, affine), f"slice {index} of axis {axis}, {turn}")
