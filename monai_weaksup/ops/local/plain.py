"""The local filter in plain torch: the reference, and the path for devices and dtypes without a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from monai_weaksup.ops.local.window import Window


def filter_plain(
    x: Tensor, image: Tensor, mask: Tensor | None, window: Window, sigma_intensity: float
) -> Tensor:
    """Return `W x`, one offset at a time. The arguments are those of `local_filter`."""
    if mask is not None:
        x, image = torch.where(mask, x, 0), torch.where(mask, image, 0)
    shape = x.shape[2:]
    out = x.new_zeros(x.shape)
    for offset, log_weight in window.neighbours(shape):
        if offset < (0,) * len(offset):  # The opposite offset serves both voxels of the pair.
            continue
        here, there = _overlap(shape, offset), _overlap(shape, [-step for step in offset])
        contrast = (image[here] - image[there]).square().sum(1, keepdim=True)
        weight = torch.exp(log_weight - contrast / (2 * sigma_intensity**2))
        out[here].addcmul_(weight, x[there])
        out[there].addcmul_(weight, x[here])
    return out if mask is None else out.masked_fill_(~mask, 0)


def potts_plain(
    logits: Tensor,
    image: Tensor,
    mask: Tensor | None,
    window: Window,
    sigma_intensity: float,
    run_filter: Callable[..., Tensor] = filter_plain,
) -> tuple[Tensor, Tensor]:
    """Return the Potts energy and its gradient, from any filter. The arguments are those of `local_potts`."""
    p = (logits if mask is None else logits.where(mask, 0)).softmax(1).contiguous()
    filtered = run_filter(p, image, mask, window, sigma_intensity)
    agreement = (p * filtered).sum(1, keepdim=True)
    return ((1 - p) * filtered).sum(), 2 * p * (agreement - filtered)


def _overlap(shape: Sequence[int], offset: Sequence[int]) -> tuple[slice, ...]:
    """Return the index, batch and channel included, of the voxels whose neighbour at `offset` exists."""
    spatial = (slice(max(-step, 0), size - max(step, 0)) for step, size in zip(offset, shape, strict=True))
    return slice(None), slice(None), *spatial
