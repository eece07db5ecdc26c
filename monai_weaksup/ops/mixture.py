"""Two Gaussians fitted to a list of numbers."""

from __future__ import annotations

import numpy as np
from scipy import special

_ROUNDS = 30
_NARROWEST = 0.05  # Keeps a component from collapsing onto one value.


def upper_posterior(values: np.ndarray) -> np.ndarray:
    """Return each value's probability of belonging to the higher of two Gaussians, fitted by EM.

    Args:
        values: `(N,)`, on a scale on which differences below 0.05 mean nothing.
    """
    upper = (values > values.mean()).astype(float)
    for _ in range(_ROUNDS):
        shares = np.stack([1 - upper, upper]) + 1e-9
        sizes = shares.sum(1, keepdims=True)
        means = (shares * values).sum(1, keepdims=True) / sizes
        variances = (shares * (values - means) ** 2).sum(1, keepdims=True) / sizes + _NARROWEST**2
        low, high = np.log(sizes) - (np.log(variances) + (values - means) ** 2 / variances) / 2
        upper = special.expit(high - low)
    return upper if means[0] <= means[1] else 1 - upper
