"""Keep sums out of half precision."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext

import torch


def without_autocast(device: torch.device) -> AbstractContextManager:
    """Return a context in which products of matrices keep their precision, on any device."""
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)
