"""Simulated scribbles, points, boxes and descriptors from a full mask, which they never contradict."""

from __future__ import annotations

import numpy as np
import torch
from scipy import ndimage
from skimage.draw import line
from skimage.graph import MCP_Geometric

from monai_weaksup.data.dataset.descriptor_table import COLUMNS
from monai_weaksup.data.grids import bounding_box, crop_grid, find_structures
from monai_weaksup.io import Grid, Volume
from monai_weaksup.ops import soft_moments
from monai_weaksup.plan import UNLABELLED
from monai_weaksup.plan.preprocessing import slice_axis

_POINTS = 5
_SLICE_DISTANCE_MM = 4.0
_OUTLINE_SHARE = 0.85  # Of the loop that a background stroke follows around the foreground.
_BACKGROUND_POINTS_MARGIN = 8  # In voxels, around the box of all foreground.


def simulate_scribbles(
    mask: Volume, rng: np.random.Generator, *, slice_step: int | None = None, axis: int | None = None
) -> np.ndarray:
    """Draw strokes one voxel wide: along each region of a slice, and around them in the background.

    Args:
        mask: A full mask, with 0 for background.
        rng: The source of all randomness.
        slice_step: Draw on every n-th slice, by default about every 4 mm. A structure that those
            slices miss adds its own largest slice.
        axis: The array axis across the slices, by default the coarsest or else the last.

    Returns:
        The mask's value on the strokes and `UNLABELLED` elsewhere.
    """
    axis = slice_axis(mask.grid.spacing, mask.grid.shape) if axis is None else axis
    step = slice_step or max(round(_SLICE_DISTANCE_MM / mask.grid.spacing[axis]), 1)
    strokes = np.full(mask.data.shape, UNLABELLED, np.int32)
    planes, canvases = np.moveaxis(mask.data, axis, 0), np.moveaxis(strokes, axis, 0)
    for index in _choose_slices(planes, step, rng):
        plane, canvas = planes[index], canvases[index]
        for value, box, region in find_structures(plane):
            canvas[box][_stroke_along(region, rng)] = value
        canvas[_stroke_around(plane > 0, rng) if plane.any() else _stroke_across(plane.shape, rng)] = 0
    return strokes


def simulate_points(mask: Volume, rng: np.random.Generator, *, points: int | None = None) -> np.ndarray:
    """Click single voxels in each structure, deep ones more often, and in the background nearby.

    Args:
        mask: A full mask, with 0 for background.
        rng: The source of all randomness.
        points: Clicks per structure, by default 5, or all its voxels if it has fewer. The background
            gets as many as all structures together.

    Returns:
        The mask's value at the points and `UNLABELLED` elsewhere.
    """
    points = points or _POINTS
    clicks = np.full(mask.data.shape, UNLABELLED, np.int32)
    for value, box, region in find_structures(mask.data):
        clicks[box][_sample(_depth(region, mask.grid.spacing) ** 2, points, rng)] = value
    nearby = bounding_box(mask.data > 0, _BACKGROUND_POINTS_MARGIN) or ()
    count = max(points, int(np.count_nonzero(clicks > 0)))
    clicks[nearby][_sample(mask.data[nearby] == 0, count, rng)] = 0
    return clicks


def simulate_boxes(mask: Volume) -> list[tuple[int, Grid]]:
    """Return the value of each connected structure, with the tightest box of voxels around it."""
    return [(value, crop_grid(mask.grid, box)) for value, box, _ in find_structures(mask.data)]


def simulate_descriptors(mask: Volume, value: int) -> dict[str, float]:
    """Return a class's volume and, if it is present, its centroid and covariance, by column of the table."""
    box = bounding_box(mask.data == value)
    if box is None:
        return {"volume_ml": 0.0}
    region, affine = torch.from_numpy(mask.data[box] == value).double(), crop_grid(mask.grid, box).affine
    moments = soft_moments(region[None, None], affine=torch.from_numpy(affine)[None])
    numbers = {
        "volume": moments.volume[..., None] / 1000,
        "centroid": moments.centroid,
        "spread": moments.spread,
        "correlation": moments.correlation,
    }
    return {column: float(numbers[name][0, 0, n]) for column, (name, n) in COLUMNS.items() if name in numbers}


def _choose_slices(planes: np.ndarray, step: int, rng: np.random.Generator) -> list[int]:
    chosen = set(range(rng.integers(min(step, len(planes))), len(planes), step))
    for _, (extent, *_), region in find_structures(planes):
        if chosen.isdisjoint(range(extent.start, extent.stop)):
            chosen.add(extent.start + int(region.sum(axis=(1, 2)).argmax()))
    return sorted(chosen)


def _depth(region: np.ndarray, spacing: np.ndarray | None = None) -> np.ndarray:
    """Return each voxel's distance to the outside of the region, which includes that of the array."""
    return ndimage.distance_transform_edt(np.pad(region, 1), spacing)[(slice(1, -1),) * region.ndim]


def _sample(weights: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Draw up to `count` different voxels, each with a chance proportional to its weight."""
    candidates = np.flatnonzero(weights)
    if len(candidates) > count:
        chances = weights.ravel()[candidates]
        candidates = rng.choice(candidates, count, replace=False, p=chances / chances.sum())
    return np.unravel_index(candidates, weights.shape)


def _wobble(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return a smooth random factor near 1 for each pixel."""
    knots = rng.uniform(0.7, 1.3, (5, 5))
    return ndimage.zoom(knots, np.divide(shape, knots.shape), order=1, mode="nearest")


def _stroke_along(region: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return the pixels of a path between two far ends of a connected region, keeping off its edge."""
    depth = _depth(region) * _wobble(region.shape, rng)
    inner = depth >= 0.4 * depth.max()
    walker = MCP_Geometric(np.where(region, 1.0, np.inf))
    ends = [np.concatenate(_sample(inner, 1, rng))]
    for _ in range(2):
        distance, _ = walker.find_costs(ends[-1:])
        ends.append(np.array(np.unravel_index(np.where(inner, distance, -1).argmax(), region.shape)))
    pen = MCP_Geometric(np.where(region, 1 / (1 + depth), np.inf))
    pen.find_costs(ends[1:2], ends[2:])
    return tuple(np.transpose(pen.traceback(ends[2])))


def _stroke_around(foreground: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return the pixels of an open loop around the foreground, further out for larger structures."""
    distance = ndimage.distance_transform_edt(~foreground) * _wobble(foreground.shape, rng)
    margin = 2 + rng.uniform(0.1, 0.3) * np.sqrt(foreground.sum() / np.pi)
    enclosed = distance <= min(margin, distance.max() / 2)
    loop = np.argwhere(ndimage.binary_dilation(enclosed) & ~enclosed)
    rows, columns = (loop - ndimage.center_of_mass(foreground)).T
    angles = (np.arctan2(rows, columns) + rng.uniform(0, 2 * np.pi)) % (2 * np.pi)
    return tuple(loop[np.argsort(angles)[: int(np.ceil(_OUTLINE_SHARE * len(loop)))]].T)


def _stroke_across(shape: tuple[int, ...], rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Return the pixels of a straight line through the middle of an empty slice."""
    angle = rng.uniform(0, np.pi)
    reach = 0.3 * np.array([np.cos(angle), np.sin(angle)])
    ends = (rng.uniform(0.4, 0.6, 2) + np.stack([-reach, reach])) * shape
    return line(*ends.astype(int).ravel())
