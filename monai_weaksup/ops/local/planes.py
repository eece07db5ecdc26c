"""The buffer in which the CPU kernel keeps the planes within reach, and its steps on a single plane.

The buffer is zero outside the image and the mask, so the loop over pairs needs no bounds. Each function
takes the buffer, the start of a plane's row 0 in it, its layout, and the box whose rows it handles.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from monai_weaksup.ops.jit import kernel
from monai_weaksup.ops.local import simd
from monai_weaksup.ops.local.simd import LANES

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]

_CLASSES_PER_PASS = 8  # Their values and running sums stay in registers.
_ALIGNMENT = 16  # The floats in a cache line, and in the widest vector.
_ONE = (0,)  # The rows of a block of one row.
_LOG2_E = math.log2(math.e)


class Tile(NamedTuple):
    """Planes `z0:z1` and rows `y0:y1`, at full width."""

    z0: int
    z1: int
    y0: int
    y1: int


class BufferLayout(NamedTuple):
    """Where the buffer keeps a row of voxels: in a line per channel, mask, value and sum, with gaps between.

    Numba compiles once per length of a tuple, so the loops over channels and classes unroll.

    Attributes:
        channels: The start of each line of the image.
        classes: The start of each line that one pass filters, from the first of them.
        valid: The start of the mask.
        values: The start of the first class's values.
        end: Where the values of one more class would start.
        sums: The start of the first class's sums.
        width: The voxels in a line.
        pitch: The distance between lines, a whole number of vectors.
        size: The distance between rows.
    """

    channels: tuple[int, ...]
    classes: tuple[int, ...]
    valid: int
    values: int
    end: int
    sums: int
    width: int
    pitch: int
    size: int


def lay_out(*, channels: int, classes: int, width: int, reach: int) -> BufferLayout:
    """Return the layout for rows whose neighbours lie up to `reach` voxels along them."""
    passes = math.ceil(classes / _CLASSES_PER_PASS)
    per_pass = math.ceil(classes / passes)
    gap = math.ceil(reach / _ALIGNMENT)
    # Odd distances spread the rows over the sets of the cache.
    pitch = _ALIGNMENT * ((gap + math.ceil(width / _ALIGNMENT)) | 1)
    lines = (channels + 1 + 2 * passes * per_pass) | 1
    valid = gap * _ALIGNMENT + channels * pitch
    return BufferLayout(
        channels=tuple(range(gap * _ALIGNMENT, valid, pitch)),
        classes=tuple(range(0, per_pass * pitch, pitch)),
        valid=valid,
        values=valid + pitch,
        end=valid + (1 + classes) * pitch,
        sums=valid + (1 + passes * per_pass) * pitch,
        width=width,
        pitch=pitch,
        size=lines * pitch,
    )


@kernel
def read(
    buffer: Floats,
    origin: int,
    layout: BufferLayout,
    box: Tile,
    x: Floats,
    image: Floats,
    valid: Flags,
    z: int,
    gain: np.float32,
) -> None:
    """Copy plane `z` of the mask, of `gain * image` and of `x`, and clear its sums."""
    _, height, width = valid.shape
    for y in range(box.y0, box.y1):
        line = np.uint64(origin + y * layout.size + layout.valid)
        for i in range(np.uint64(width)):  # Unsigned indices cannot wrap around, which lets this vectorise.
            buffer[line + i] = valid[z, y, i]
    for source, first, scale in ((image, layout.channels[0], gain), (x, layout.values, np.float32(1))):
        for k in range(len(source)):
            for y in range(box.y0, box.y1):
                row, start = origin + y * layout.size, k * valid.size + (z * height + y) * width
                for i in range(0, width, LANES):
                    values = simd.load_where(
                        source, start + i, simd.load(buffer, _ONE, row + layout.valid + i)
                    )
                    simd.store(buffer, _ONE, row + first + k * layout.pitch + i, scale * values)
    for y in range(box.y0, box.y1):
        for at in range(origin + y * layout.size + layout.sums, origin + (y + 1) * layout.size, LANES):
            simd.store(buffer, _ONE, at, simd.zeros(_ONE))


@kernel
def write(buffer: Floats, origin: int, layout: BufferLayout, box: Tile, out: Floats, z: int) -> None:
    """Copy the sums to plane `z` of `out`, with zeros outside the mask."""
    classes, depth, height, width = out.shape
    for k in range(classes):
        for y in range(box.y0, box.y1):
            row, start = origin + y * layout.size, ((k * depth + z) * height + y) * width
            for i in range(0, width, LANES):
                valid = simd.load(buffer, _ONE, row + layout.valid + i)
                sums = simd.load_where(buffer, row + layout.sums + k * layout.pitch + i, valid)
                simd.store_first(out, start + i, sums, width - i)


@kernel
def softmax(buffer: Floats, origin: int, layout: BufferLayout, box: Tile) -> None:
    """Turn the values from logits into probabilities, which are zero outside the mask."""
    for row in range(origin + box.y0 * layout.size, origin + box.y1 * layout.size, layout.size):
        for i in range(row, row + layout.width, LANES):
            classes = range(i + layout.values, i + layout.end, layout.pitch)
            highest, total = simd.load(buffer, _ONE, i + layout.values), simd.zeros(_ONE)
            for at in classes:
                highest = simd.maximum(highest, simd.load(buffer, _ONE, at))
            for at in classes:
                odds = simd.exp2((simd.load(buffer, _ONE, at) - highest) * _LOG2_E)
                simd.store(buffer, _ONE, at, odds)
                total = total + odds
            scale = simd.load(buffer, _ONE, i + layout.valid) / total
            for at in classes:
                simd.store(buffer, _ONE, at, scale * simd.load(buffer, _ONE, at))


@kernel
def potts(buffer: Floats, origin: int, layout: BufferLayout, box: Tile, energies: Floats) -> None:
    """Store each row's energy `(1 - p) . W p`, and replace the sums `W p` by its gradient in the logits."""
    to_sums = layout.sums - layout.values
    for y in range(box.y0, box.y1):
        row, energy = origin + y * layout.size, simd.zeros(_ONE)
        for i in range(row, row + layout.width, LANES):
            classes = range(i + layout.values, i + layout.end, layout.pitch)
            valid, agreement = simd.load(buffer, _ONE, i + layout.valid), simd.zeros(_ONE)
            for at in classes:
                p, filtered = simd.load(buffer, _ONE, at), simd.load(buffer, _ONE, at + to_sums)
                agreement = agreement + p * filtered
                energy = energy + (valid - p) * filtered
            for at in classes:
                p, filtered = simd.load(buffer, _ONE, at), simd.load(buffer, _ONE, at + to_sums)
                simd.store(buffer, _ONE, at + to_sums, 2 * p * (agreement - filtered))
        energies[y] = simd.sum_lanes(energy)
