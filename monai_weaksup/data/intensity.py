"""Putting intensities on the one scale that networks and losses expect."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_SAMPLE_SIZE = 2**18
_LIMIT = 8.0  # In standard deviations: keeps bright lesions, and tames metal and hot pixels.


def normalise(image: Tensor, ct_window: Sequence[float] | None) -> Tensor:
    """Scale `(C, X, Y, Z)` intensities so that tissue spans about -2 to 2.

    Args:
        image: Floats in the scanner's units.
        ct_window: The Hounsfield units that map to -2 and 2, beyond which CT is soon clipped. With
            None each channel is standardised by its own mean and deviation, since MR has no units.
    """
    if ct_window is not None:
        low, high = ct_window
        return ((image - (low + high) / 2) * (4 / (high - low))).clamp_(-3, 3)
    mean, deviation = torch.tensor([_moments(channel) for channel in image]).T.view(2, -1, 1, 1, 1).to(image)
    return ((image - mean) / deviation).clamp_(-_LIMIT, _LIMIT)


def _moments(channel: Tensor) -> tuple[float, float]:
    """Return a mean and deviation that ignore outliers, and the fill around a masked or padded scan."""
    stride = max(round((channel.numel() / _SAMPLE_SIZE) ** (1 / 2)), 1)
    values = channel[:, ::stride, ::stride].cpu().numpy().astype(np.float64).ravel()
    tissue = values[values > values.min()]
    if tissue.size == 0 or tissue.min() == tissue.max():
        return float(values.mean()), float(values.std()) or 1.0
    clipped = tissue.clip(*np.percentile(tissue, [0.5, 99.5]))
    return float(clipped.mean()), float(clipped.std() or tissue.std())
