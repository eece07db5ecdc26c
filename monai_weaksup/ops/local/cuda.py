"""The local filter for CUDA: sizes and launches the Triton kernel in `gather.py`."""

from __future__ import annotations

import math

import torch
import triton.language as tl
from torch import Tensor

from monai_weaksup.ops.local.gather import gather_kernel
from monai_weaksup.ops.local.plain import potts_plain
from monai_weaksup.ops.local.window import Window

_WARPS = 4
_MOST_CLASSES = 32  # Per program.
_MOST_ROWS = 4
_MOST_LOADS = 200  # In the unrolled loop, whose time to compile grows with their square.
_MOST_HELD = 72  # The sums and intensities of a thread, which must fit in its registers.


def filter_triton(
    x: Tensor, image: Tensor, mask: Tensor | None, window: Window, sigma_intensity: float
) -> Tensor:
    """Return `W x` in single precision. The arguments are those of `local_filter`, in 3D."""
    return _launch(x, image, mask, window, sigma_intensity, potts=False)[1]


def potts_triton(
    logits: Tensor, image: Tensor, mask: Tensor | None, window: Window, sigma_intensity: float
) -> tuple[Tensor, Tensor]:
    """Return the Potts energy and its gradient. The arguments are those of `local_potts`, in 3D."""
    if logits.shape[1] > _MOST_CLASSES:  # No program sees all classes of a voxel.
        return potts_plain(logits, image, mask, window, sigma_intensity, filter_triton)
    energies, gradient = _launch(logits.softmax(1), image, mask, window, sigma_intensity, potts=True)
    return energies.sum(), gradient


def _launch(
    x: Tensor, image: Tensor, mask: Tensor | None, window: Window, sigma_intensity: float, *, potts: bool
) -> tuple[Tensor, Tensor]:
    """Return the energy of each thread and its gradient, or else no numbers and `W x`."""
    batch, classes, depth, height, width = x.shape
    reach_z, reach_y, reach_x = window.reach((depth, height, width))
    passes = math.ceil(classes / _MOST_CLASSES)
    per_pass = math.ceil(classes / passes)
    rows = max(min(_MOST_HELD // (per_pass + image.shape[1]), _MOST_ROWS), 1)
    unrolled = reach_y
    if (rows + 2 * reach_y) * (per_pass + image.shape[1]) > _MOST_LOADS:
        rows, unrolled = 1, 0
    threads = 32 * _WARPS
    programs = batch * math.ceil(depth * math.ceil(height / rows) * width / threads)
    energies, out = x.new_empty((programs * threads if potts else 0,)), x.new_empty(x.shape)
    # The window travels as numbers, because a table would have to be copied to the device.
    *decays, intensity_decay = (math.log2(math.e) / (2 * s**2) for s in (*window.sigma, sigma_intensity))
    with torch.cuda.device_of(x):
        gather_kernel[programs, passes](
            out,
            energies if potts else None,
            x.contiguous(),
            image.contiguous(),
            None if mask is None else mask.contiguous(),
            classes,
            depth,
            height,
            width,
            reach_z,
            reach_y - unrolled,
            reach_x,
            *decays,
            math.sqrt(intensity_decay),
            math.log2(window.total()),
            UNROLLED_Y=unrolled,
            CLASSES=per_pass,
            CHANNELS=image.shape[1],
            ROWS=rows,
            THREADS=threads,
            INDEX=tl.int32 if max(x.numel(), image.numel()) < 2**30 else tl.int64,
            num_warps=_WARPS,
        )
    return energies, out
