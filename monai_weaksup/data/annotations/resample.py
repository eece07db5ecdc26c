"""Moving labels to another grid without losing or inventing an annotated voxel."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from monai_weaksup.data.grids import bounding_box, crop_grid
from monai_weaksup.io import Grid, Volume
from monai_weaksup.io.alignment import overlap, voxel_transform
from monai_weaksup.plan import UNLABELLED

_SLAB_VOXELS = 2**19  # Bounds the size of temporary index arrays.
_TOLERANCE = 1e-3  # In voxels: above the rounding of a float32 header, below anything that matters.
# Settles centres that lie exactly between two voxels the same way, however the source is oriented.
_NUDGE = from_matvec(np.eye(3), np.full(3, 2 * _TOLERANCE))
_NEIGHBOURS = np.array(list(itertools.product((-1, 0, 1), repeat=3)))


def map_labels(volume: Volume, grid: Grid) -> np.ndarray:
    """Carry a label map, sparse or full, onto another grid by their affines.

    Nearest-neighbour resampling deletes thin strokes on the way down and copies them to slices that
    nobody drew on on the way up. Here instead:

    1. Each annotated voxel votes in the target voxel that holds its centre, and the majority wins.
    2. Foreground that lost to background is restored if no adjacent target voxel has its class.
    3. A target voxel without votes takes the nearest label only if all the source voxels around its
       centre are annotated. Full masks stay full, and nothing spreads beyond the source.

    Args:
        volume: Integers `(X, Y, Z)`: 0 is background, `UNLABELLED` not annotated, the rest foreground.
        grid: The target. Source voxels whose centres lie outside it are dropped.

    Returns:
        A new array of `grid.shape`, of int16 unless the source's type needs more.
    """
    mapped = np.full(grid.shape, UNLABELLED, np.promote_types(volume.data.dtype, np.int16))
    forward = _NUDGE @ voxel_transform(volume.grid, grid)
    if _is_one_to_one(forward, volume.data.shape):
        _copy_reoriented(volume.data, forward, mapped)
    elif source_box := bounding_box(volume.data != UNLABELLED, margin=1):
        source_grid = crop_grid(volume.grid, source_box)
        if target_box := overlap(source_grid, grid):
            source = np.ascontiguousarray(volume.data[source_box], dtype=mapped.dtype)
            target_grid = crop_grid(grid, target_box)
            transform = voxel_transform(source_grid, target_grid)
            target = _fill(source, transform, target_grid.shape)
            _vote(source, transform, target)
            mapped[target_box] = target
    return mapped


def _is_one_to_one(transform: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Tell whether the transform only flips, permutes and shifts."""
    steps = np.rint(transform[:3, :3])
    drift = np.abs(transform[:3, :3] - steps) @ shape
    return np.array_equal(steps @ steps.T, np.eye(3)) and bool(drift.max() < 10 * _TOLERANCE)


def _copy_reoriented(source: np.ndarray, transform: np.ndarray, target: np.ndarray) -> None:
    steps = np.rint(transform[:3, :3]).astype(int)
    flipped = steps.sum(axis=1) < 0
    source = np.flip(source.transpose(np.abs(steps).argmax(axis=1)), tuple(np.flatnonzero(flipped)))
    offset = np.rint(transform[:3, 3]).astype(int) - np.where(flipped, np.array(source.shape) - 1, 0)
    start, stop = np.maximum(offset, 0), np.minimum(offset + source.shape, target.shape)
    if np.all(start < stop):
        target[tuple(map(slice, start, stop))] = source[tuple(map(slice, start - offset, stop - offset))]


def _landings(
    transform: np.ndarray, shape: tuple[int, ...], onto: tuple[int, ...]
) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slabs of `shape`, with the flat index in `onto` where each voxel lands, negative if outside."""
    thickness = max(_SLAB_VOXELS // math.prod(shape[1:]), 1)
    for start in range(0, shape[0], thickness):
        slab = slice(start, min(start + thickness, shape[0]))
        axes = np.ogrid[slab, : shape[1], : shape[2]]
        flat = np.zeros((1, 1, 1), np.int64)
        for axis in (2, 1, 0):
            # Dropping the terms that vanish keeps a coordinate one-dimensional unless the grids are oblique.
            row = transform[axis]
            terms = (row[i] * axes[i] for i in range(3) if abs(row[i]) * shape[i] > _TOLERANCE / 10)
            index = np.rint(sum(terms, row[3])).astype(np.int64)
            inside = (index >= 0) & (index < onto[axis])
            flat = flat + np.where(inside, index * math.prod(onto[axis + 1 :]), -math.prod(onto))
        yield slab, np.broadcast_to(flat, (slab.stop - start, *shape[1:]))


def _fill(source: np.ndarray, transform: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Sample the nearest label at every target voxel that has only annotated voxels around it."""
    target = np.empty(shape, source.dtype)
    is_full = source.min() > UNLABELLED
    for slab, nearest in _landings(np.linalg.inv(_NUDGE @ transform), shape, source.shape):
        labels = np.take(source, nearest, mode="clip")
        labels[nearest < 0] = UNLABELLED
        if not is_full:
            candidates = np.flatnonzero(labels != UNLABELLED)
            voxels = np.column_stack(np.unravel_index(candidates, labels.shape))
            voxels[:, 0] += slab.start
            enclosed = _is_enclosed(apply_affine(np.linalg.inv(transform), voxels), source)
            labels.flat[candidates[~enclosed]] = UNLABELLED
        target[slab] = labels
    return target


def _is_enclosed(points: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Tell for each of `(N, 3)` points whether the up to eight voxels around it are all annotated."""
    sides = []
    for coordinate, size in zip(points.T, source.shape, strict=True):
        around = np.stack([np.floor(coordinate + _TOLERANCE), np.ceil(coordinate - _TOLERANCE)])
        # Beyond the outermost centre the next voxel inwards stands in, or edge strokes would spread.
        mirrored = size - 1 - np.abs(size - 1 - np.abs(around))
        sides.append(mirrored.clip(0, size - 1).astype(np.int64))
    corners = [source[corner] != UNLABELLED for corner in itertools.product(*sides)]
    return np.all(corners, axis=0)


def _ballots(
    source: np.ndarray, transform: np.ndarray, shape: tuple[int, ...]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, slab by slab, the flat target index and the label of each annotated source voxel."""
    for slab, voxels in _landings(_NUDGE @ transform, source.shape, shape):
        valid = (source[slab] != UNLABELLED) & (voxels >= 0)
        yield voxels[valid], source[slab][valid]


def _vote(source: np.ndarray, transform: np.ndarray, target: np.ndarray) -> None:
    """Overwrite the filled `target` wherever the source voxels that land in it say otherwise."""
    flat = target.reshape(-1)
    # In a full mask only the surfaces are contested, which spares counting nearly all the votes.
    contested = np.zeros(flat.shape, bool)
    for voxels, labels in _ballots(source, transform, target.shape):
        contested[voxels[labels != flat[voxels]]] = True
    base = int(source.max()) + 1
    ballots = []
    for voxels, labels in _ballots(source, transform, target.shape):
        counted = contested[voxels]
        ballots.append(voxels[counted] * base + labels[counted])
    pairs, votes = np.unique(np.concatenate(ballots), return_counts=True)
    voxels, labels = np.divmod(pairs, base)

    # Ties go to the label at the voxel's centre, which favours no class and so keeps volumes.
    weakest_first = np.lexsort((labels == flat[voxels], votes))
    voxels, labels = voxels[weakest_first], labels[weakest_first]
    flat[voxels] = labels  # Of repeated indices, the last one is kept.

    outvoted = (labels > 0) & (flat[voxels] == 0)
    voxels, labels = voxels[outvoted], labels[outvoted]
    lost = ~_has_neighbour(target, voxels, labels)
    flat[voxels[lost]] = labels[lost]


def _has_neighbour(target: np.ndarray, voxels: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Tell for each flat index whether a voxel that touches it has the corresponding label."""
    centres = np.array(np.unravel_index(voxels, target.shape))
    found = np.zeros(len(voxels), bool)
    for step in _NEIGHBOURS:
        neighbours = np.ravel_multi_index(tuple(centres + step[:, None]), target.shape, mode="clip")
        found |= np.take(target, neighbours) == labels
    return found
