"""The checks on lengths and other settings."""

from __future__ import annotations

import math
from collections.abc import Sequence


def check_spacing(spacing: Sequence[float], *, axes: int | None = None) -> tuple[float, ...]:
    """Return `spacing` as floats, or raise a `ValueError` unless it has one positive length per axis.

    Args:
        spacing: Voxel size in mm.
        axes: The number of spatial axes. None accepts two or three.
    """
    sizes = tuple(float(size) for size in spacing)
    if len(sizes) not in ((2, 3) if axes is None else (axes,)) or not all(0 < s < math.inf for s in sizes):
        raise ValueError(f"`spacing` must be {axes or 'two or three'} positive lengths in mm, got {sizes}.")
    return sizes


def check_positive(**values: float) -> None:
    """Raise a `ValueError` that names the first argument that is not a positive, finite number."""
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"`{name}` must be positive and finite, got {value}.")
