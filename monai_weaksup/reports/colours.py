"""The colour of each class, the same in every picture and legend."""

from __future__ import annotations

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array

# Okabe and Ito's, for all eyes. The first is for background strokes.
_NAMED = ("#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00")


def class_colours(count: int) -> np.ndarray:
    """Return the RGB bytes of `count` channels, as `(count, 3)`."""
    further = colormaps["turbo"](np.arange(count) * 0.618 % 1)  # Golden steps keep neighbours apart.
    return np.rint(255 * np.concatenate([to_rgba_array(_NAMED), further])[:count, :3]).astype(np.uint8)
