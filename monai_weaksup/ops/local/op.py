"""The local filter and its Potts energy as torch operators, which pick a kernel for the device."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from torch import Tensor

from monai_weaksup.ops.local.cpu import filter_cpu, potts_cpu
from monai_weaksup.ops.local.plain import filter_plain, potts_plain
from monai_weaksup.ops.local.window import Window


class _Kernels(NamedTuple):
    filter: Callable[[Tensor, Tensor, Tensor | None, Window, float], Tensor]
    potts: Callable[[Tensor, Tensor, Tensor | None, Window, float], tuple[Tensor, Tensor]]


_PLAIN = _Kernels(filter_plain, potts_plain)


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
    run = _kernels_for(x).filter
    return run(*_as_volumes(x, image, mask, radius, sigma), sigma_intensity).view(x.shape)


@torch.library.custom_op("monai_weaksup::local_potts", mutates_args=())
def local_potts(
    logits: Tensor,
    image: Tensor,
    mask: Tensor | None,
    radius: Sequence[int],
    sigma: Sequence[float],
    sigma_intensity: float,
) -> tuple[Tensor, Tensor]:
    """Return `sum_ij W_ij (1 - p_i . p_j)` for `p = softmax(logits)`, and its gradient in the logits.

    The kernels take both from `W p` while it is at hand, which saves several passes over memory. The
    arguments are those of `local_filter`, and the results are constants.
    """
    run = _kernels_for(logits).potts
    energy, gradient = run(*_as_volumes(logits, image, mask, radius, sigma), sigma_intensity)
    return energy, gradient.view(logits.shape)


def _as_volumes(
    x: Tensor, image: Tensor, mask: Tensor | None, radius: Sequence[int], sigma: Sequence[float]
) -> tuple[Tensor, Tensor, Tensor | None, Window]:
    """The kernels know only volumes, and a 2D image is a volume of one plane."""
    if x.ndim == 5:
        return x, image, mask, Window(tuple(radius), tuple(sigma))
    mask = None if mask is None else mask.unsqueeze(2)
    return x.unsqueeze(2), image.unsqueeze(2), mask, Window((0, *radius), (1.0, *sigma))


def _kernels_for(x: Tensor) -> _Kernels:
    return _fastest_kernels(x.device) if x.dtype == torch.float32 and x.numel() else _PLAIN


@cache
def _fastest_kernels(device: torch.device) -> _Kernels:
    """Return the fastest single-precision kernels that work on `device`."""
    if device.type == "cpu":
        return _Kernels(filter_cpu, potts_cpu)
    if device.type == "cuda" and find_spec("triton") is not None:
        # An installed Triton still needs a C compiler and a GPU that it supports, and only a launch tells.
        probe = torch.zeros(1, 1, 2, 2, 2, dtype=torch.float32, device=device)
        try:
            from monai_weaksup.ops.local.cuda import filter_triton, potts_triton

            filter_triton(probe, probe, None, Window((1, 1, 1), (1.0, 1.0, 1.0)), 1.0)
        except Exception as error:
            warnings.warn(
                f"Triton failed on {device}, so the slower plain filter runs: {error}", stacklevel=1
            )
        else:
            return _Kernels(filter_triton, potts_triton)
    return _PLAIN


@local_potts.register_fake
def _fake_potts(logits: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return logits.new_empty(()), logits.new_empty(logits.shape)


@local_filter.register_fake
def _fake_filter(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, image, mask, *ctx.settings = inputs
    ctx.save_for_backward(image, mask)


def _backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    """Apply the transpose of `W`, which is `W`."""
    return local_filter(upstream, *ctx.saved_tensors, *ctx.settings), None, None, None, None, None


local_filter.register_autograd(_backward, setup_context=_save)
