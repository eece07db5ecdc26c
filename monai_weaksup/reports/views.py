"""Choosing the slices of a scan that are worth a look."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine, from_matvec
from nibabel.orientations import io_orientation

from monai_weaksup.data.cases import Box
from monai_weaksup.io import Grid, Volume
from monai_weaksup.io.alignment import corners_in
from monai_weaksup.plan import UNLABELLED
from monai_weaksup.plan.preprocessing import slice_axis

_MARGIN = 0.1  # Around the labels, as a share of their width.
_LEAST_SHOWN = 0.45  # Of the scan's width, so that a small structure keeps its surroundings.


@dataclass(frozen=True)
class SliceGrid:
    """Part of one slice, upright: the subject's right, front and top point right or up.

    Attributes:
        grid: Its voxels as `(rows, columns, 1)`, from the top left.
        caption: Which slice it is, and which way it is turned.
    """

    grid: Grid
    caption: str


def choose_views(
    labels: Volume, boxes: Sequence[Box] = (), *, count: int = 1, include: np.ndarray | None = None
) -> list[SliceGrid]:
    """Return up to `count` slices, spread over the foreground, and cropped to what is marked.

    Strokes are shown in the plane that they were drawn in. Without any mark, it is the middle slice.

    Args:
        labels: Channel indices. With `UNLABELLED` voxels they count as strokes, the background's included.
        boxes: Boxes to show as well.
        count: The most slices.
        include: A mask on the same grid, which the crop must not cut off either.
    """
    grid, is_sparse = labels.grid, labels.data.min() == UNLABELLED
    foreground = labels.data > 0
    marked = labels.data > UNLABELLED if is_sparse else foreground
    occupied, axis = _occupied(marked), slice_axis(grid.spacing, grid.shape)
    if is_sparse:
        axis = min([axis, 0, 1, 2], key=lambda other: len(occupied[other]))
    weights = np.count_nonzero(np.moveaxis(foreground if foreground.any() else marked, axis, 0), axis=(1, 2))
    points = [corners_in(box_grid(box), grid) for box in boxes]
    for corners in points:
        weights[np.clip(round(corners[:, axis].mean()), 0, len(weights) - 1)] += marked.size
    spans = [occupied] if include is None else [occupied, _occupied(include)]
    points += [np.array([indices[[0, -1]] for indices in span]).T for span in spans if span[0].size]
    start, stop = _crop(np.concatenate(points), grid) if points else (np.zeros(3), np.array(grid.shape))
    return [_upright(grid, axis, index, start, stop) for index in _busiest(weights, count)]


def box_grid(box: Box) -> Grid:
    """Return the grid whose only voxel is the box."""
    return Grid((1, 1, 1), box.affine @ from_matvec(np.eye(3), np.full(3, 0.5)))


def _occupied(mask: np.ndarray) -> list[np.ndarray]:
    """Return per axis the slices that hold any of a mask, without copying it whatever its memory order."""
    return [np.flatnonzero(np.moveaxis(mask, axis, 0).any(axis=(1, 2))) for axis in range(3)]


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


def _upright(grid: Grid, axis: int, index: int, start: np.ndarray, stop: np.ndarray) -> SliceGrid:
    world_axis, sign = io_orientation(grid.affine).astype(int).T
    across, up = sorted({0, 1, 2} - {axis}, key=lambda other: world_axis[other])
    steps = np.eye(3)[:, [up, across, axis]] * [-sign[up], sign[across], 1]
    first = np.where(steps.sum(axis=1) > 0, start, stop - 1)
    first[axis] = index
    affine = from_matvec(grid.affine[:3, :3] @ steps, apply_affine(grid.affine, first))
    shape = (int(stop[up] - start[up]), int(stop[across] - start[across]), 1)
    turn = f"{'RAS'[world_axis[up]]}↑ {'RAS'[world_axis[across]]}→"
    return SliceGrid(Grid(shape, affine), f"slice {index} of axis {axis}, {turn}")
