"""Keep sums out of half precision."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def at_least_single(tensor: Tensor) -> Tensor:
    """Widen half precision, whose sums overflow or round, and leave double precision alone."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def without_autocast(device: torch.device) -> AbstractContextManager:
    """Return a context in which products of matrices keep their precision, on any device."""
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)
