"""Sums of class maps against the powers of their coordinates, from which moments follow."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from monai_weaksup.ops.jit import can_run_kernel, kernel, run_tasks

Floats = NDArray[np.float32]


def power_sums(values: Tensor, mask: Tensor | None = None) -> Tensor:
    """Replace each spatial axis by the three sums against `1`, `x` and `x^2`, with `x` from its middle.

    Args:
        values: `(B, K, *spatial)`, with two or three spatial axes.
        mask: True on the voxels that count, `(B, 1, *spatial)`.
    """
    if can_run_kernel(values) and (mask is None or mask.dtype == torch.bool):
        shape = (len(values), 1, *values.shape[2:])
        valid = torch.ones(shape, dtype=torch.bool) if mask is None else mask.expand(shape)
        sums = _AcrossRows.apply(values, valid, _powers(values, -2), False)
    else:
        sums = _powers(values, -2) @ (values if mask is None else values * mask)
    for axis in (-1, -3)[: values.ndim - 3]:  # Little is left to sum by now.
        sums = (_powers(values, axis) @ sums.transpose(axis, -2)).transpose(axis, -2)
    return sums


def _powers(like: Tensor, axis: int) -> Tensor:
    x = torch.arange(like.shape[axis], dtype=like.dtype, device=like.device) - (like.shape[axis] - 1) / 2
    return torch.stack([torch.ones_like(x), x, x * x])


class _AcrossRows(torch.autograd.Function):
    """`powers @ (valid * x)` in one pass, or its transpose. Each is the other's backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, valid: Tensor, powers: Tensor, transpose: bool) -> Tensor:
        ctx.save_for_backward(valid, powers)
        ctx.transpose = transpose
        out = x.new_empty((*x.shape[:-2], valid.shape[-2] if transpose else 3, x.shape[-1]))
        result, source, flags = (
            tensor.detach().contiguous().numpy().reshape(*tensor.shape[:2], -1, *tensor.shape[-2:])
            for tensor in (out, x, valid)
        )
        run, table = _spread if transpose else _gather, powers.numpy()
        maps = itertools.product(*map(range, x.shape[:2]))
        run_tasks(lambda index: run(result[index], source[index], flags[index[0], 0], table), maps)
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        return _AcrossRows.apply(upstream, *ctx.saved_tensors, not ctx.transpose), None, None, None


@kernel
def _gather(sums: Floats, values: Floats, valid: NDArray[np.bool_], powers: Floats) -> None:
    sums[:] = 0
    for z in range(valid.shape[0]):
        for y in range(valid.shape[1]):
            first, second = powers[1, y], powers[2, y]
            for x in range(valid.shape[2]):
                value = values[z, y, x] * np.float32(valid[z, y, x])
                sums[z, 0, x] += value
                sums[z, 1, x] += first * value
                sums[z, 2, x] += second * value


@kernel
def _spread(values: Floats, sums: Floats, valid: NDArray[np.bool_], powers: Floats) -> None:
    for z in range(valid.shape[0]):
        for y in range(valid.shape[1]):
            first, second = powers[1, y], powers[2, y]
            for x in range(valid.shape[2]):
                value = sums[z, 0, x] + first * sums[z, 1, x] + second * sums[z, 2, x]
                values[z, y, x] = value * np.float32(valid[z, y, x])
