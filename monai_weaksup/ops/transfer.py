"""Give a device numbers from the host without making the host wait."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor


def send(values: Any, device: torch.device | str, dtype: torch.dtype | None = None) -> Tensor:
    """Return a tensor, an array or nested lists as a tensor on `device`.

    A plain copy to a GPU first waits for all the work that is queued there.
    """
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=torch.device(device).type == "cuda")
