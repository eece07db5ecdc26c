"""The Numba kernel of the local filter, which sweeps through one tile plane by plane.

Each weight is computed once and serves both voxels of its pair. Every voxel receives its terms in a fixed
order, so the result does not depend on tiles or threads.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from monai_weaksup.ops.jit import kernel
from monai_weaksup.ops.local import planes, simd
from monai_weaksup.ops.local.planes import BufferLayout, Flags, Floats, Tile


@kernel
def sweep_tile(
    out: Floats,
    energies: Floats,
    x: Floats,
    image: Floats,
    valid: Flags,
    buffer: Floats,
    layout: BufferLayout,
    tile: Tile,
    halo: Tile,
    log2_weights: Floats,
    gain: np.float32,
    potts: bool,
) -> None:
    """Fill a tile of `out` with `W x`, or with the gradient of the Potts energy of `softmax(x)`.

    `halo` is the tile with its neighbours, and `gain` scales the image for a base-2 exponential.
    """
    reach = log2_weights.shape[1] // 2
    # Planes take turns in the buffer. Row `y` of plane `z` starts at `origins[z] + y * layout.size`.
    origins = (np.arange(halo.z1) % (2 * reach + 1) * (halo.y1 - halo.y0) - halo.y0) * layout.size
    for step in range(halo.z0, halo.z1 + 2 * reach):
        entering, centre, leaving = step, step - reach, step - 2 * reach
        if entering < halo.z1:
            planes.read(buffer, origins[entering], layout, halo, x, image, valid, entering, gain)
            if potts:
                planes.softmax(buffer, origins[entering], layout, halo)
        if halo.z0 <= centre < halo.z1:
            _add_pairs(buffer, origins, layout, centre, tile, halo, log2_weights)
        if tile.z0 <= leaving < tile.z1:
            if potts:
                planes.potts(buffer, origins[leaving], layout, tile, energies[leaving])
            planes.write(buffer, origins[leaving], layout, tile, out, leaving)


@kernel
def _add_pairs(
    buffer: Floats,
    origins: NDArray[np.int64],
    layout: BufferLayout,
    z: int,
    tile: Tile,
    halo: Tile,
    log2_weights: Floats,
) -> None:
    """Add the pairs that have their left end in plane `z`, and either end in the tile.

    The left end stays in registers, so it is the one that is shifted, and all other accesses are aligned.
    Indices are unsigned, or Numba would test each for wrapping around.
    """
    partners, ranges = _partners(origins, layout, z, tile, halo, log2_weights.shape)
    weights = log2_weights.reshape(len(log2_weights), -1)
    channels, classes = layout.channels, layout.classes
    for values in range(layout.values, layout.sums, len(classes) * layout.pitch):
        sums = values + layout.sums - layout.values
        for x in range(0, layout.width, simd.LANES):  # Going down a column reuses most partners' cache lines.
            for row in range(np.uint64(len(partners))):
                for dx in range(np.uint64(len(weights))):
                    i = origins[z] + (halo.y0 + np.int64(row)) * layout.size + x - np.int64(dx)
                    guide, left = simd.load(buffer, channels, i), simd.load(buffer, classes, i + values)
                    total = simd.zeros(classes)
                    # Of two voxels with the same `x`, the one in the earlier row counts as the left.
                    for n in range(np.uint64(0 if dx else ranges[row, 0]), np.uint64(ranges[row, 1])):
                        j = partners[row, n, 0] + x
                        contrast = simd.load(buffer, channels, j) - guide
                        weight = simd.exp2(
                            weights[dx, partners[row, n, 1]] - simd.sum_rows(contrast * contrast)
                        )
                        total = total + weight * simd.load(buffer, classes, j + values)
                        simd.store(
                            buffer, classes, j + sums, simd.load(buffer, classes, j + sums) + weight * left
                        )
                    simd.store(buffer, classes, i + sums, simd.load(buffer, classes, i + sums) + total)


@kernel
def _partners(
    origins: NDArray[np.int64], layout: BufferLayout, z: int, tile: Tile, halo: Tile, window: tuple[int, ...]
) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """List the rows that each row of plane `z` pairs with, as their start and their place in the window.

    Also return, per row, how many of them are not after it, and how many there are.
    """
    _, depth, height = window
    partners = np.empty((halo.y1 - halo.y0, depth * height, 2), np.uint64)
    ranges = np.empty((len(partners), 2), np.uint64)
    for y in range(halo.y0, halo.y1):
        box = halo if tile.z0 <= z < tile.z1 and tile.y0 <= y < tile.y1 else tile
        row, top, front = np.uint64(y - halo.y0), y - height // 2, z - depth // 2
        count = earlier = 0
        for zj in range(max(front, box.z0), min(front + depth, box.z1)):
            for yj in range(max(top, box.y0), min(top + height, box.y1)):
                partners[row, np.uint64(count), 0] = origins[zj] + yj * layout.size
                partners[row, np.uint64(count), 1] = (zj - front) * height + yj - top
                count += 1
                earlier += zj < z or (zj == z and yj <= y)
        ranges[row, 0], ranges[row, 1] = earlier, count
    return partners, ranges
