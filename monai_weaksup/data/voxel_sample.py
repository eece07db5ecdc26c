"""Statistics from a part of a volume's voxels."""

from __future__ import annotations

import numpy as np

_VOTING_VOXELS = 100_000


def sample_voxels(values: np.ndarray, count: int) -> np.ndarray:
    """Return `count` of the values, or all if there are no more, as a flat array.

    They are drawn at random, since any regular stride falls in step with some pattern, such as labels on
    every fourth slice. Arrays of one shape are always sampled in the same places.
    """
    if values.size <= count:
        return values.ravel()
    drawn = np.sort(np.random.default_rng(0).integers(values.size, size=count))
    return values.flat[drawn]


def most_common(labels: np.ndarray) -> int:
    """Return the value that fills most of a label map."""
    values, counts = np.unique(sample_voxels(labels, _VOTING_VOXELS), return_counts=True)
    return int(values[counts.argmax()])
