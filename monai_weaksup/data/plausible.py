"""The range in which a measurement may be expected, going by its values in a few cases."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

ANY_SIZE = (0.0, 1e9)
"""The range of a size of which too little is known."""


def plausible_range(
    sizes: np.ndarray, deviations: float, *, least_factor: float = 1.0, most_factor: float = math.inf
) -> np.ndarray:
    """Return a log-normal range of volumes or lengths, over their first axis, as a last axis of two.

    Args:
        sizes: Positive numbers, with a row for each case.
        deviations: How many standard deviations of the logarithm it reaches to either side of the mean.
        least_factor: Either end lies at least this factor from the geometric mean.
        most_factor: And at most this factor.

    Example:
        >>> plausible_range(np.array([10.0, 20.0, 40.0]), 2).round(6).tolist()
        [5.0, 80.0]
    """
    return np.exp(around_mean(np.log(sizes), deviations, math.log(least_factor), math.log(most_factor)))


def around_mean(values: np.ndarray, deviations: float, least: float, most: float = math.inf) -> np.ndarray:
    """Return a range that reaches some standard deviations, from `least` to `most`, around the mean row."""
    deviation = values.std(0, ddof=1) if len(values) > 1 else 0.0
    reach = np.clip(deviations * deviation, least, most)
    return np.stack([values.mean(0) - reach, values.mean(0) + reach], axis=-1)


def few_cases_allowance(count: int) -> float:
    """Return the factor by which to widen a range from `count` cases, since few understate the deviation."""
    return math.sqrt(1 + 4 / count)


def rounded(values: ArrayLike, digits: int = 3) -> Any:
    """Return a number, or nested lists of them, with so many significant digits, as a plan stores them."""
    return np.vectorize(lambda value: float(f"{value:.{digits}g}"))(values).tolist()
