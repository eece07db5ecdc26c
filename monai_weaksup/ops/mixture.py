"""Two Gaussians fitted to a list of numbers."""

from __future__ import annotations

import numpy as np
from scipy import special, stats

_ROUNDS = 30
_NARROWEST = 0.05  # Keeps a component from collapsing onto one value.


def upper_posterior(values: np.ndarray) -> np.ndarray:
    """Return each value's probability of belonging to the higher of two Gaussians, fitted by EM.

    The probability never falls as the value rises, although the wider Gaussian wins in both far tails.

    Args:
        values: `(N,)`, on a scale on which differences below 0.05 mean nothing.
    """
    upper = (values > values.mean()).astype(float)
    for _ in range(_ROUNDS):
        shares = np.stack([1 - upper, upper]) + 1e-9
        sizes = shares.sum(1, keepdims=True)
        means = (shares * values).sum(1, keepdims=True) / sizes
        spreads = np.sqrt((shares * (values - means) ** 2).sum(1, keepdims=True) / sizes + _NARROWEST**2)
        low, high = np.log(sizes) + stats.norm.logpdf(values.clip(*np.sort(means[:, 0])), means, spreads)
        upper = special.expit(high - low)
    return upper
