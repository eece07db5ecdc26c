"""The local filter for CUDA, in Triton.

Each program owns a run of consecutive voxels and a few classes, and gathers their sums in registers.
Nothing is scattered, so there are no atomics and the result is deterministic.
"""

from __future__ import annotations

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from monai_weaksup.ops.local.window import Window

_VOXELS_PER_PROGRAM = 256
_CLASSES_PER_PROGRAM = 8


def filter_triton(
    x: Tensor, image: Tensor, mask: Tensor | None, window: Window, sigma_intensity: float
) -> Tensor:
    """Return `W x` in single precision. The arguments are those of `local_filter`, in 3D."""
    batch, classes, *shape = x.shape
    out = x.new_empty(x.shape)
    class_block = min(triton.next_power_of_2(classes), _CLASSES_PER_PROGRAM)
    grid = (batch * triton.cdiv(math.prod(shape), _VOXELS_PER_PROGRAM), triton.cdiv(classes, class_block))
    # The window travels as numbers, because copying a table to the device would make the host wait.
    *spatial_decay, intensity_decay = (
        math.log2(math.e) / (2 * s**2) for s in (*window.sigma, sigma_intensity)
    )
    with torch.cuda.device_of(x):
        filter_kernel[grid](
            out,
            x.contiguous(),
            image.contiguous(),
            None if mask is None else mask.contiguous(),
            classes,
            *shape,
            *window.reach(shape),
            *spatial_decay,
            intensity_decay,
            math.log2(window.total()),
            CHANNELS=image.shape[1],
            CLASS_BLOCK=class_block,
            VOXEL_BLOCK=_VOXELS_PER_PROGRAM,
            enable_fp_fusion=True,
        )
    return out


# Told that sizes are multiples of 16, Triton widens the store and then reshuffles every weight through
# shared memory to suit it. Leaving the sizes general also means that a new shape compiles nothing.
@triton.jit(do_not_specialize=["classes", "depth", "height", "width", "reach_z", "reach_y", "reach_x"])
def filter_kernel(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types.
    out,
    values,
    image,
    mask,
    classes,
    depth,
    height,
    width,
    reach_z,
    reach_y,
    reach_x,
    decay_z,
    decay_y,
    decay_x,
    decay_intensity,
    log2_total,
    CHANNELS: tl.constexpr,
    CLASS_BLOCK: tl.constexpr,
    VOXEL_BLOCK: tl.constexpr,
):
    """Fill one block of `out`. A decay times a squared difference is a base-2 exponent."""
    voxels = tl.cast(depth, tl.int64) * height * width
    blocks = tl.cdiv(voxels, VOXEL_BLOCK)
    item = tl.program_id(0) // blocks
    i = (tl.program_id(0) % blocks) * VOXEL_BLOCK + tl.arange(0, VOXEL_BLOCK)[None, :]
    k = tl.program_id(1) * CLASS_BLOCK + tl.arange(0, CLASS_BLOCK)[:, None]
    z = (i // width // height).to(tl.int32)
    y = (i // width % height).to(tl.int32)
    x = (i % width).to(tl.int32)
    guide_at = image + item * CHANNELS * voxels + i
    value_index = (item * classes + k) * voxels + i

    valid = i < voxels
    if mask is not None:
        valid &= tl.load(mask + item * voxels + i, mask=valid, other=0) != 0

    total = tl.zeros((CLASS_BLOCK, VOXEL_BLOCK), tl.float32)
    for dz in range(-reach_z, reach_z + 1):
        for dy in range(-reach_y, reach_y + 1):
            row_valid = valid & (z + dz >= 0) & (z + dz < depth) & (y + dy >= 0) & (y + dy < height)
            row_shift = (tl.cast(dz, tl.int64) * height + dy) * width
            row_exponent = -log2_total - decay_z * dz * dz - decay_y * dy * dy
            for dx in range(-reach_x, reach_x + 1):
                shift = row_shift + dx
                pair = row_valid & (x + dx >= 0) & (x + dx < width) & (i + shift != i)
                if mask is not None:
                    pair &= tl.load(mask + item * voxels + i + shift, mask=pair, other=0) != 0
                contrast = tl.zeros((1, VOXEL_BLOCK), tl.float32)
                for channel in tl.static_range(CHANNELS):
                    here = tl.load(guide_at + channel * voxels, mask=valid, other=0.0)
                    there = tl.load(guide_at + channel * voxels + shift, mask=pair, other=0.0)
                    contrast += (there - here) * (there - here)
                exponent = row_exponent - decay_x * dx * dx - decay_intensity * contrast
                weight = tl.where(pair, tl.exp2(exponent), 0.0)
                total += weight * tl.load(values + value_index + shift, mask=pair & (k < classes), other=0.0)
    tl.store(out + value_index, total, mask=(i < voxels) & (k < classes))
