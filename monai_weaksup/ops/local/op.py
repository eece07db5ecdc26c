"""The local filter as a torch operator, which picks a kernel and is its own backward pass."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from monai_weaksup.ops.local.plain import filter_plain
from monai_weaksup.ops.local.window import Window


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
    return filter_plain(x, image, mask, Window(tuple(radius), tuple(sigma)), sigma_intensity)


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
