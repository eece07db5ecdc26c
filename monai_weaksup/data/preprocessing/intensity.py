"""Putting intensities on the one scale that networks and losses expect."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from monai_weaksup.data.grids import sample_voxels

_SAMPLE_SIZE = 2**18
_RANDOM_SAMPLE_SIZE = 2**16
_LIMIT = 8.0  # In standard deviations: keeps bright lesions, and tames metal and hot pixels.


@dataclass(frozen=True)
class PaddingRule:
    """When a scan's lowest or highest value is padding. The spread is from the 10th to the 90th percentile.

    Attributes:
        least_share: Padding fills at least this share of the voxels. Fewer are outliers.
        fewest_levels: An image with fewer distinct values is a drawing, in which every value counts.
        gap: No other value lies within this many spreads of padding. This spares the 0 of a masked scan.
        fence: Or it lies this many spreads below the 10th percentile, as may voxels blended with it.
        most_weight: No one value counts for more than this share in the percentiles.
        fill_share: A lowest value that fills this share was filled in, as for NaN, however near it lies.
    """

    least_share: float = 0.001
    fewest_levels: int = 16
    gap: float = 0.5
    fence: float = 3.0
    most_weight: float = 0.01
    fill_share: float = 0.05


_PADDING = PaddingRule()


def normalise(image: Tensor, windows: Sequence[Sequence[float] | None] | None) -> Tensor:
    """Scale `(C, X, Y, Z)` intensities so that tissue spans about -2 to 2.

    Args:
        image: Floats in the scanner's units.
        windows: Per channel, the values that map to -2 and 2, beyond which it is soon clipped. A channel
            without a window is standardised by its own mean and deviation. None standardises them all.
    """
    result = torch.empty_like(image)
    for channel, out, window in zip(image, result, windows or [None] * len(image), strict=True):
        if window is None:
            mean, deviation = torch.tensor(_moments(channel)).to(image)
            torch.sub(channel, mean, out=out).div_(deviation).clamp_(-_LIMIT, _LIMIT)
        else:
            low, high = window
            torch.sub(channel, (low + high) / 2, out=out).mul_(4 / (high - low)).clamp_(-3, 3)
    return result


def sample_intensities(channel: np.ndarray) -> np.ndarray:
    """Return enough of an image's values to show their distribution."""
    return sample_voxels(channel, _RANDOM_SAMPLE_SIZE)


def is_padded(channel: np.ndarray) -> bool:
    """Tell whether an `(X, Y, Z)` image has a fill that could not be told from tissue after resampling.

    The 0 around a masked scan can, since interpolation leaves it exactly 0.
    """
    values = sample_intensities(channel)
    if values.min() != 0 and np.mean(values == values.min()) >= _PADDING.fill_share:
        return True
    return without_padding(values).size < values.size


def darken_padding(channel: np.ndarray) -> np.ndarray:
    """Give an image's padding its lowest other value, which a network takes for background. Zeros stay."""
    values = sample_intensities(channel)
    kept = np.append(without_padding(values), values[values == 0])
    if values.max() > kept.max():
        channel = np.where(channel >= values.max(), kept.min(), channel)
    return channel.clip(min=kept.min())


def without_padding(values: np.ndarray) -> np.ndarray:
    """Return the voxel values that are not padding.

    Example:
        >>> without_padding(np.array([-32768.0] * 50 + list(range(100)))).min().item()
        0.0
    """
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < _PADDING.fewest_levels:
        return values
    weights = np.cumsum(counts[1:-1].clip(max=_PADDING.most_weight * values.size))
    low, high = levels[1:-1][np.searchsorted(weights, np.array([0.1, 0.9]) * weights[-1])]
    gap, fence = _PADDING.gap * (high - low), low - _PADDING.fence * (high - low)
    fills = counts >= max(_PADDING.least_share * values.size, 2)
    if fills[0] and levels[0] < fence:
        return without_padding(values[values >= fence])
    if fills[0] and levels[0] != 0 and levels[1] - levels[0] > gap:
        return without_padding(values[values > levels[0]])
    if fills[-1] and levels[-1] - levels[-2] > gap:
        return without_padding(values[values < levels[-1]])
    return values


def _moments(channel: Tensor) -> tuple[float, float]:
    """Return a mean and deviation that ignore outliers, padding, and the fill around a masked scan."""
    stride = max(round((channel.numel() / _SAMPLE_SIZE) ** (1 / 2)), 1)
    values = without_padding(channel[:, ::stride, ::stride].cpu().numpy().ravel()).astype(np.float64)
    tissue = values[values > values.min()]
    if tissue.size == 0 or tissue.min() == tissue.max():
        return float(values.mean()), float(values.std()) or 1.0
    clipped = tissue.clip(*np.percentile(tissue, [0.5, 99.5]))
    return float(clipped.mean()), float(clipped.std() or tissue.std())
