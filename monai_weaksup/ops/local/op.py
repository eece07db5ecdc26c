"""The local filter as a torch operator, which picks a kernel and is its own backward pass."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

from monai_weaksup.ops.local.cpu import filter_cpu
from monai_weaksup.ops.local.plain import filter_plain
from monai_weaksup.ops.local.window import Window

Kernel = Callable[[Tensor, Tensor, Tensor | None, Window, float], Tensor]


@torch.library.custom_op("monai_weaksup::local_filter", mutates_args=())
def local_filter(
    x: Tensor,
    image: Tensor,
    mask: Tensor | None,
    radius: Sequence[int],
    sigma: Sequence[float],
    sigma_intensity: float,
) -> Tensor:
    """Return `W x` as a contiguous tensor. `LocalAffinity` defines `W` and checks the arguments.

    Args:
        x: Values in single or double precision, `(B, K, *spatial)`, with any strides.
        image: The guide in the same precision, `(B, C, *spatial)`. No gradient reaches it.
        mask: Booleans, true on valid voxels, `(B, 1, *spatial)`. What other voxels hold has no effect.
        radius: Half the window's side per axis, in voxels.
        sigma: The spatial standard deviation per axis, in voxels.
        sigma_intensity: The standard deviation of intensity differences.
    """
    if x.numel() == 0:
        return x.new_empty(x.shape)
    run = _kernel_for(x.device) if x.dtype == torch.float32 else filter_plain
    if x.ndim == 5:
        return run(x, image, mask, Window(tuple(radius), tuple(sigma)), sigma_intensity)
    # The kernels know only volumes, and a 2D image is a volume of one plane.
    mask = None if mask is None else mask.unsqueeze(2)
    window = Window((0, *radius), (1.0, *sigma))
    return run(x.unsqueeze(2), image.unsqueeze(2), mask, window, sigma_intensity).squeeze(2)


@cache
def _kernel_for(device: torch.device) -> Kernel:
    """Return the fastest single-precision kernel that works on `device`."""
    if device.type == "cpu":
        return filter_cpu
    if device.type == "cuda" and find_spec("triton") is not None:
        # An installed Triton still needs a C compiler and a GPU that it supports, and only a launch tells.
        probe = torch.zeros(1, 1, 2, 2, 2, dtype=torch.float32, device=device)
        try:
            from monai_weaksup.ops.local.cuda import filter_triton

            filter_triton(probe, probe, None, Window((1, 1, 1), (1.0, 1.0, 1.0)), 1.0)
        except Exception as error:
            warnings.warn(
                f"Triton failed on {device}, so the slower plain filter runs: {error}", stacklevel=1
            )
        else:
            return filter_triton
    return filter_plain


@local_filter.register_fake
def _fake(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, image, mask, *ctx.settings = inputs
    ctx.save_for_backward(image, mask)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    """Apply the transpose of `W`, which is `W`."""
    return local_filter(upstream, *ctx.saved_tensors, *ctx.settings), None, None, None, None, None


local_filter.register_autograd(_backward, setup_context=_save)
