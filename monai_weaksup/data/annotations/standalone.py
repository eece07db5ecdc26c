"""Strokes that come without a dataset file, so that their classes follow from the file itself."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_weaksup.data.class_names import find_class, markup_name, name_key, without_counter
from monai_weaksup.data.grids import most_common
from monai_weaksup.errors import InputError
from monai_weaksup.io import Format, Stroke, read_labels, read_markups, read_segmentation, require_format
from monai_weaksup.plan import BACKGROUND, MAX_LABEL_VALUE, LabelSpace

_MOST_VALUES = 256


class Palette(NamedTuple):
    """What a file of strokes was painted with.

    Attributes:
        path: The file.
        names: The name of each painted value. A label map's are `class_1` and so on.
        unlabelled: The value of unpainted voxels.
        is_named: Whether the names are the file's own, as those of segments and markups are.
    """

    path: Path
    names: dict[int, str]
    unlabelled: int
    is_named: bool

    @property
    def background(self) -> int | None:
        """The value of the background strokes, if it is 0 or they are named so."""
        named = (value for value, name in self.names.items() if find_class(name, [BACKGROUND]) is not None)
        return 0 if 0 in self.names else next(named, None)

    def classes(self, background: int | None) -> LabelSpace:
        """Return the painted classes. Unless it is given, the background is what surrounds the others.

        Raises:
            InputError: The background or a structure is not painted, or it is not clear which is which.
        """
        if len(self.names) < 2 or background not in (None, *self.names):
            painted = list(self.names.values() if self.is_named else self.names)
            raise InputError(
                f"{self.path} has strokes of {painted}. Paint a structure and the background too."
            )
        if background is None:
            background = self._surrounding_value()
        values = [value for value in self.names if value != background]
        return LabelSpace(
            tuple(self.names[value] for value in (background, *values)), (0, *values), background
        )

    def _surrounding_value(self) -> int:
        """Return the value whose strokes pass around all the others, which need only hold within slices."""
        if require_format(self.path) is Format.MARKUPS:
            raise InputError(f"{self.path} has no markup named '{BACKGROUND}'.")
        labels = read_labels(self.path).data
        voxels = {value: found for value in self.names if len(found := np.argwhere(labels == value))}
        for value, own in voxels.items():
            others = np.concatenate([voxels[other] for other in voxels if other != value] or [own])
            low, high = np.percentile(others, [5, 95], axis=0)
            margins = np.minimum(low - own.min(0), own.max(0) - high)
            if margins.min() >= 0 and np.count_nonzero(margins > 0) >= 2:
                return value
        raise InputError(f"No strokes in {self.path} surround the others. Say which are the --background.")


def read_palette(path: Path, case: str, unlabelled: int | None) -> Palette:
    """Find what is painted in a label map, a segmentation or markups.

    Args:
        path: The file. Markups get the values 1, 2 and so on, in its order and with the background last.
        case: The name of its scan, which the names of markups may start with.
        unlabelled: A label map's value for unpainted voxels. By default it is the one that fills most of it.

    Raises:
        InputError: The file is unreadable, or does not look like strokes.
    """
    if require_format(path) is Format.MARKUPS:
        strokes = (mark for mark in read_markups(path) if isinstance(mark, Stroke))
        given = (without_counter(markup_name(path, case, stroke.names)) for stroke in strokes)
        names = sorted(
            {name_key(name): name for name in given}.values(), key=lambda n: name_key(n) == BACKGROUND
        )
        return Palette(path, dict(enumerate(names, start=1)), 0, is_named=True)
    if segmentation := read_segmentation(path):
        segments: dict[str, tuple[int, str]] = {}
        for name, value, mask in segmentation.segments:
            if mask().any():
                segments.setdefault(name_key(name), (value, name))
        return Palette(path, dict(sorted(segments.values())), 0, is_named=True)
    labels = read_labels(path).data.ravel()
    if unlabelled is None:
        unlabelled = most_common(labels)
    painted = labels[labels != unlabelled]
    values = np.unique(painted).tolist()
    if len(values) > _MOST_VALUES or not all(0 <= value <= MAX_LABEL_VALUE for value in values):
        raise InputError(f"{path} has {len(values)} values from {values[0]} up. Is it an image?")
    if len(painted) > len(labels) / 2 and unlabelled in labels:
        raise InputError(f"No value fills most of {path}. Say which is unpainted, with --unlabelled.")
    return Palette(path, {value: f"class_{value}" for value in values}, unlabelled, is_named=False)
