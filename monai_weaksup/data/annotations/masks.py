"""Full masks that come without a dataset file: 0 is background and every other value is a class."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_weaksup.data.class_names import name_key, require_class
from monai_weaksup.errors import InputError
from monai_weaksup.io import Segment, Volume, read_labels, read_segment_names, read_segmentation
from monai_weaksup.plan import BACKGROUND, MAX_LABEL_VALUE, UNLABELLED

_FEW_CLASSES = 32  # No scan has so few grey levels.
_IGNORE_NAMES = {"ignore", "ignored", "unlabelled", "unlabeled"}
_CUSTOMARY_IGNORE = {255, 65535}
_FAR_ABOVE = 16  # Beyond twice the highest class and this, a value does not continue their numbering.


def read_mask(path: Path, names: Mapping[int, str] | None = None, ignore: Collection[int] = ()) -> Volume:
    """Read a full mask.

    Args:
        path: A label map or a segmentation. A segment named `background` becomes 0.
        names: Each class's name by its value, to match segments with. By default they keep their own values.
        ignore: The values that mean "not annotated". They become `UNLABELLED`.

    Raises:
        InputError: The file is no label map, or has values or names that no class has, or is an image.
    """
    if segmentation := read_segmentation(path):
        mask = segmentation.flatten(lambda segment: segment_value(path, segment, names))
    else:
        mask = read_labels(path)
        _require_mask(path, np.where(np.isin(mask.data, list(ignore)), 0, mask.data) if ignore else mask.data)
    if not ignore:
        return mask
    return replace(
        mask, data=np.where(np.isin(mask.data, list(ignore)), UNLABELLED, mask.data.astype(np.int32))
    )


def segment_value(path: Path, segment: Segment, names: Mapping[int, str] | None) -> int:
    """Return the value that `read_mask` gives to a segment of the file `path`."""
    if names is None:
        return 0 if name_key(segment.name) == BACKGROUND else segment.value
    return [0, *names][require_class(path, "segment", segment.name, [BACKGROUND, *names.values()])]


def _require_mask(path: Path, values: np.ndarray) -> None:
    low, high = int(values.min()), int(values.max())
    if low < 0 or high > MAX_LABEL_VALUE:
        raise InputError(
            f"{path} has values from {low} to {high}, but a mask's lie between 0 and {MAX_LABEL_VALUE}. "
            "Is it an image?"
        )
    if high > _FEW_CLASSES and _varies_like_an_image(values):
        raise InputError(f"{path} looks like an image, not a mask: most neighbouring voxels differ in value.")


def number_segments(paths: Sequence[Path]) -> dict[int, str]:
    """Return a value for each segment name among masks, which is the one that it is first stored under.

    Raises:
        InputError: Some masks are label maps, and the others do not agree on what their values mean.
    """
    files = {path: read_segment_names(path) for path in paths}
    label_map = next((path for path, segments in files.items() if segments is None), None)
    values = {BACKGROUND: 0}
    names: dict[int, str] = {}
    for path, segments in files.items():
        foreground = {value: name for value, name in (segments or {}).items() if name_key(name) != BACKGROUND}
        # A background segment that comes before others has taken the value of one of them.
        is_shifted = any(value < max(foreground, default=0) for value in {*(segments or ())} - {*foreground})
        for stored, name in foreground.items():
            value = values.setdefault(name_key(name), max(names) + 1 if stored in names else stored)
            names.setdefault(value, name)
            if label_map and (value != stored or is_shifted):
                raise InputError(
                    f"{path} stores '{name}' as {stored}, which may be another class in {label_map}. "
                    "Name each value's class, or save both sides as segmentations, which pair by name."
                )
    return names


def name_classes(values: Iterable[int], given: Mapping[int, str] | None) -> dict[int, str]:
    """Name foreground values in ascending order: as given, or else like `class_2`.

    Raises:
        InputError: Two classes, or a class and the background, would share a name.
    """
    names = {value: (given or {}).get(value, f"class_{value}") for value in sorted(set(values))}
    if len({BACKGROUND, *map(str.lower, names.values())}) <= len(names):
        raise InputError(f"Class names must differ from each other and from '{BACKGROUND}', but are {names}.")
    return names


def _varies_like_an_image(values: np.ndarray) -> bool:
    steps = np.diff(values[values > 0])
    return bool(np.count_nonzero(steps) > max(len(steps) / 2, _FEW_CLASSES))


def find_ignore_values(
    references: Iterable[Path], predictions: Iterable[Path], names: Mapping[int, str]
) -> set[int]:
    """Return the values that are evidently no class.

    Those are a lone negative value, and any value with a name such as `ignore`. So is the references' highest
    value if it has no name, is never predicted, and fills half of a reference, or else fills whole slices
    and does not follow on the other classes.

    Raises:
        InputError: The references hold a value such as 255 that may be either.
    """
    ignored = {value for value, name in names.items() if name_key(name) in _IGNORE_NAMES}
    holders: dict[int, Path] = {}
    filling_slices, filling_half, classes = set(), set(), {0, *names}
    for path in references:
        if read_segment_names(path) is None:
            labels = read_labels(path).data
            highest = int(labels.max())
            region = labels == highest
            holders.setdefault(highest, path)
            classes |= {highest, int(labels.max(where=~region, initial=0))}
            if len(negative := np.unique(labels[labels < 0])) == 1:  # An image has many.
                ignored.add(int(negative[0]))
            if _fills_a_slice(region):
                filling_slices.add(highest)
            if 0.5 <= region.mean() < 1:
                filling_half.add(highest)
    value = max(holders, default=0)
    if value <= 0 or value in names:
        return ignored
    for path in predictions:
        labels = read_labels(path).data
        if (labels == value).any():
            return ignored
        classes.add(int(labels.max()))
    highest_class = max(other for other in classes if other < value)
    if highest_class == 0 and value not in filling_slices:  # A binary mask, of 0 and 255 for example.
        return ignored
    is_apart = value > highest_class + 1
    if highest_class > 0 and (value in filling_half or (value in filling_slices and is_apart)):
        return ignored | {value}
    if value in filling_slices | _CUSTOMARY_IGNORE or value > 2 * highest_class + _FAR_ABOVE:
        raise InputError(
            f"{holders[value]} has the value {value}, which no prediction has. If it marks voxels that were "
            f"not annotated, pass --ignore {value}. If it is a class, name it with --class {value}=NAME."
        )
    return ignored


def _fills_a_slice(region: np.ndarray) -> bool:
    """Tell whether a region holds a whole slice, without being all there is. A 2D image has no slices."""
    if 1 in region.shape or region.all():
        return False
    return any(region.all(axis=plane).any() for plane in ((0, 1), (0, 2), (1, 2)))
