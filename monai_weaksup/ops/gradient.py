"""Attach a gradient that was computed together with its value."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def with_gradient(value: Tensor, x: Tensor, gradient: Tensor, *, scale: float = 1) -> Tensor:
    """Return `value` as a function of `x` whose gradient is the constant `scale * gradient`.

    `value` is a scalar, or has the leading axes of `x`. Each of its numbers then depends on its own part.
    Second derivatives through it are not exact.
    """
    return _KnownGradient.apply(x, value, gradient, scale)


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor, gradient: Tensor, scale: float) -> Tensor:
        ctx.save_for_backward(gradient)
        ctx.scale = scale
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = ctx.saved_tensors
        upstream = upstream.reshape(upstream.shape + (1,) * (gradient.ndim - upstream.ndim))
        return gradient * (upstream if ctx.scale == 1 else ctx.scale * upstream), None, None, None
