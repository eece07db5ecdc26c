"""Telling which values of reference masks mean "not annotated", and are no class."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from monai_weaksup.data.class_names import name_key
from monai_weaksup.errors import InputError
from monai_weaksup.io import read_labels, read_segment_names

_NAMES = {"ignore", "ignored", "unlabelled", "unlabeled"}
_CUSTOMARY = {255, 65535}


def find_ignore_values(
    references: Iterable[Path], predictions: Iterable[Path], names: Mapping[int, str]
) -> set[int]:
    """Return the values that are evidently no class.

    Those are -1 and any value with a name such as `ignore`. So is the references' highest value if it has
    no name, fills a whole slice and is never predicted.

    Raises:
        InputError: The references hold a value such as 255 that may be either.
    """
    ignored = {value for value, name in names.items() if name_key(name) in _NAMES}
    holders: dict[int, Path] = {}
    filling = set()
    for path in references:
        if read_segment_names(path) is None:
            labels = read_labels(path).data
            highest = int(labels.max())
            holders.setdefault(highest, path)
            if highest > 0 and _fills_a_slice(labels == highest):
                filling.add(highest)
            if labels.min() == -1:
                ignored.add(-1)
    value = max(holders, default=0)
    if value in names or value not in filling | _CUSTOMARY:
        return ignored
    if any((read_labels(path).data == value).any() for path in predictions):
        return ignored
    if value not in filling:
        raise InputError(
            f"{holders[value]} has the value {value}, which no prediction has. If it marks voxels that were "
            f"not annotated, pass --ignore {value}. If it is a class, name it with --class {value}=NAME."
        )
    return ignored | {value}


def _fills_a_slice(region: np.ndarray) -> bool:
    """Tell whether a region holds a whole slice, without being all there is."""
    axes = (axis for axis, size in enumerate(region.shape) if size > 1)
    slices = (region.all(axis=tuple({0, 1, 2} - {axis})) for axis in axes)
    return any(is_filled.any() for is_filled in slices) and not region.all()
