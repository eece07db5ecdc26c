"""The local filter for CPUs, in Numba.

The volume is cut into tiles. Each is copied, with its halo, into a flat buffer that is zero outside the
image and the mask. There a neighbour is a fixed shift away and the inner loop needs no bounds. Each voxel
gathers its own sum in a fixed order, so the result does not depend on tiles or threads.
"""

from __future__ import annotations

import itertools
import math
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from monai_weaksup.ops.jit import kernel, run_tasks
from monai_weaksup.ops.local import simd
from monai_weaksup.ops.local.window import Window

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]

_TILE_VOXELS = 2**14  # With its halo, a tile of a few classes stays in the second-level cache.
_CLASSES_PER_PASS = 8  # Their running sums stay in registers.


def filter_cpu(
    x: Tensor, image: Tensor, mask: Tensor | None, window: Window, sigma_intensity: float
) -> Tensor:
    """Return `W x` in single precision. The arguments are those of `local_filter`, in 3D."""
    batch, classes, depth, height, width = x.shape
    out = x.new_empty(x.shape)
    if mask is None:
        mask = torch.ones_like(x[:, :1], dtype=torch.bool)
    values, guide, valid, result = (tensor.detach().contiguous().numpy() for tensor in (x, image, mask, out))

    reach = window.reach((depth, height, width))
    offsets, log2_weights = _neighbours(window, (depth, height, width))
    gain = np.float32(math.sqrt(math.log2(math.e) / 2) / sigma_intensity)
    # Numba compiles once per tuple length, so the loops over channels and classes unroll.
    channels = tuple(range(image.shape[1]))

    def filter_tile(task: tuple[int, slice, slice, slice]) -> None:
        item, group, planes, rows = task
        _filter_tile(
            result[item, group],
            values[item, group],
            guide[item],
            valid[item, 0],
            (planes.start, planes.stop, rows.start, rows.stop),
            reach,
            offsets,
            log2_weights,
            gain,
            channels,
            tuple(range(group.stop - group.start)),
        )

    # A halo across planes is cheapest around a square tile. Without one, whole planes are best.
    tile_rows = max(_TILE_VOXELS // width, 1)
    tile_height = min(math.isqrt(tile_rows) if reach[0] else tile_rows, height)
    tasks = itertools.product(
        range(batch),
        _split(classes, _CLASSES_PER_PASS),
        _split(depth, tile_rows // tile_height),
        _split(height, tile_height),
    )
    run_tasks(filter_tile, tasks)
    return out


def _split(size: int, limit: int) -> list[slice]:
    """Cut `range(size)` into the fewest nearly equal parts of at most `limit`."""
    parts = math.ceil(size / limit)
    return [slice(size * part // parts, size * (part + 1) // parts) for part in range(parts)]


@lru_cache(maxsize=32)
def _neighbours(window: Window, shape: tuple[int, ...]) -> tuple[Integers, Floats]:
    """Return the window's offsets, `(N, 3)`, and the base-2 logarithms of their weights, `(N,)`."""
    neighbours = list(window.neighbours(shape))
    offsets = np.array([offset for offset, _ in neighbours], dtype=np.int64).reshape(-1, 3)
    return offsets, np.array([log_weight / math.log(2) for _, log_weight in neighbours], dtype=np.float32)


@kernel
def _filter_tile(
    out: Floats,
    x: Floats,
    image: Floats,
    valid: Flags,
    tile: tuple[int, int, int, int],
    reach: tuple[int, ...],
    offsets: Integers,
    log2_weights: Floats,
    gain: np.float32,
    channels: tuple[int, ...],
    classes: tuple[int, ...],
) -> None:
    """Fill planes `z0:z1` and rows `y0:y1` of `out`. `gain` scales the image for a base-2 exponential."""
    z0, z1, y0, y1 = tile
    width = valid.shape[2]
    row_step = width + reach[2]  # One gap serves as the halo of the rows on both sides of it.
    plane_step = (y1 - y0 + 2 * reach[1]) * row_step
    guide = _pad_tile(image, valid, gain, tile, reach, row_step, plane_step)
    values = _pad_tile(x, valid, np.float32(1), tile, reach, row_step, plane_step)
    shifts = np.empty(len(offsets), np.int64)
    for n in range(len(offsets)):
        shifts[n] = offsets[n, 0] * plane_step + offsets[n, 1] * row_step + offsets[n, 2]

    # Vectors run straight across the ends of rows, so narrow images fill their lanes too.
    run = (y1 - y0) * row_step
    sums = np.empty((len(classes), run + simd.LANES), np.float32)
    for z in range(z0, z1):
        first = (z - z0 + reach[0]) * plane_step + reach[1] * row_step + reach[2]
        for i in range(first, first + run, simd.LANES):
            centre = simd.load(guide, channels, i)
            total = simd.zeros(classes)
            for n in range(len(shifts)):
                j = i + shifts[n]
                contrast = simd.load(guide, channels, j) - centre
                weight = simd.exp2(log2_weights[n] - simd.sum_rows(contrast * contrast))
                total = total + weight * simd.load(values, classes, j)
            simd.store(sums, classes, i - first, total)
        for k in range(len(classes)):
            for y in range(y0, y1):
                start = np.uint64((y - y0) * row_step)
                for i in range(np.uint64(width)):
                    value = sums[k, start + i]
                    out[k, z, y, i] = value if valid[z, y, i] else np.float32(0)


@kernel
def _pad_tile(
    source: Floats,
    valid: Flags,
    gain: np.float32,
    tile: tuple[int, int, int, int],
    reach: tuple[int, ...],
    row_step: int,
    plane_step: int,
) -> Floats:
    """Return `gain * source` on a tile and its halo, flat per channel, and zero where it is not valid."""
    z0, z1, y0, y1 = tile[0] - reach[0], tile[1] + reach[0], tile[2] - reach[1], tile[3] + reach[1]
    # The last vector of the last row, at the largest shift, still ends inside the buffer.
    flat = np.zeros((len(source), (z1 - z0) * plane_step + 2 * reach[2] + simd.LANES), np.float32)
    for channel in range(len(source)):
        for z in range(max(z0, 0), min(z1, valid.shape[0])):
            for y in range(max(y0, 0), min(y1, valid.shape[1])):
                # Unsigned indices cannot wrap around, which lets the copy vectorise.
                start = np.uint64((z - z0) * plane_step + (y - y0) * row_step + reach[2])
                for i in range(np.uint64(valid.shape[2])):
                    value = gain * source[channel, z, y, i]
                    flat[channel, start + i] = value if valid[z, y, i] else np.float32(0)
    return flat
