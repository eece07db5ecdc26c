"""Whether a data set's annotations, taken together, say enough about every class."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence

import numpy as np
from scipy import stats

from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.cases import Bound, Case, middles, range_of
from monai_weaksup.data.dataset.descriptor_table import SOME_ML
from monai_weaksup.data.plausible import plausible_range
from monai_weaksup.io import read_grid
from monai_weaksup.plan import LabelSpace

_MASKS_READ = 20
_NARROWEST, _WIDEST = 1.3, 3.0  # The factor between the typical volume and either end of a learnt range.


def missing_supervision(
    classes: LabelSpace, cases: Sequence[Case], marked: np.ndarray, boxed: np.ndarray
) -> list[str]:
    """Return a message for each class that nothing locates, and one for those that nothing limits.

    Args:
        classes: The classes.
        cases: The supervised cases.
        marked: Whether each case has painted voxels of each class, `(cases, channels)`.
        boxed: The same for boxes.
    """
    messages, unlimited = [], []
    for channel, name in enumerate(classes.names[1:], start=1):
        placed, spread, sized = np.array([_stated(case, channel) for case in cases], bool).reshape(-1, 3).T
        painted, has_box = marked[:, channel], boxed[:, channel]
        if not (painted | has_box | (placed & (spread | sized))).any():
            messages.append(
                f"No annotation marks '{name}'. Annotate it, describe its centroid and volume, or remove it "
                "from 'classes'."
            )
        elif not (marked[:, 0] | has_box | (placed & spread) | ((painted | placed) & sized)).any():
            unlimited.append(name)
    if unlimited:
        messages.append(
            "No annotation marks 'background'. Paint background strokes around the structures, or nothing "
            f"limits the size of {', '.join(map(repr, unlimited))}. Boxes or a few full masks also do. So "
            f"does a range that starts above 0: 'priors: {{{unlimited[0]}: {{volume_ml: [1, 3]}}}}'."
        )
    return messages


def _stated(case: Case, channel: int) -> tuple[bool, bool, bool]:
    """Tell whether a class's centroid, its spread and its volume are bounded on both sides."""
    placed, spread = (
        not np.isnan(middles(case.bounds, descriptor, channel)).any() for descriptor in ("centroid", "spread")
    )
    low, high = range_of(case.bounds, "volume", channel)
    return placed, spread, low > SOME_ML and high < math.inf


def learn_bounds(cases: Sequence[Case], classes: LabelSpace) -> list[Bound]:
    """Return the volumes that the cases with full masks suggest for the other cases, if there are both.

    The range is a 95% prediction interval of the logarithm, widened to hold every mask. Masks that lack
    the class do not count.
    """
    full = [case for case in cases if case.has_full_mask]
    if len(full) == len(cases):
        return []
    rows = []
    for case in random.Random(0).sample(full, min(len(full), _MASKS_READ)):
        grid = read_grid(case.image)
        counts = np.bincount(read_annotation(case, classes, grid).ravel() + 1, minlength=len(classes) + 1)
        if not counts[0]:
            rows.append(counts[2:] * grid.voxel_ml)
    return [
        Bound("volume", channel, 0, *_interval(volumes[volumes > 0]))
        for channel, volumes in enumerate(np.transpose(rows), start=1)
        if volumes.any()
    ]


def _interval(volumes: np.ndarray) -> tuple[float, float]:
    count = len(volumes)
    if count == 1:
        low, high = plausible_range(volumes, 0, least_factor=_WIDEST)
    else:
        deviations = stats.t.ppf(0.975, count - 1) * math.sqrt(1 + 1 / count)
        low, high = plausible_range(volumes, deviations, least_factor=_NARROWEST, most_factor=_WIDEST)
    return float(min(low, volumes.min())), float(max(high, volumes.max()))
