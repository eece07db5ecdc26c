"""Full masks that come without a dataset file: 0 is background and every other value is a class."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_weaksup.data.cases import BACKGROUND, MAX_LABEL_VALUE
from monai_weaksup.data.placement import Box
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, read_labels

_FEW_CLASSES = 32  # No scan has so few grey levels.


class Structure(NamedTuple):
    """Voxels of one class that touch by a face, an edge or a corner.

    Attributes:
        value: The class's value in the mask.
        box: The tightest box around the voxels.
        region: Which voxels of that box belong to the structure.
    """

    value: int
    box: Box
    region: np.ndarray


def read_mask(path: Path) -> Volume:
    """Read a full mask.

    Raises:
        InputError: The file is no label map, or has values that no class can have, or is an image.
    """
    mask = read_labels(path)
    low, high = int(mask.data.min()), int(mask.data.max())
    if low < 0 or high > MAX_LABEL_VALUE:
        raise InputError(
            f"{path} has values from {low} to {high}, but a mask's lie between 0 and {MAX_LABEL_VALUE}. "
            "Is it an image?"
        )
    if high > _FEW_CLASSES and _varies_like_an_image(mask.data):
        raise InputError(f"{path} looks like an image, not a mask: most neighbouring voxels differ in value.")
    return mask


def class_boxes(mask: np.ndarray) -> dict[int, Box]:
    """Return the tightest box around each foreground value of a mask, by ascending value."""
    return {value: box for value, box in enumerate(ndimage.find_objects(mask), start=1) if box}


def name_classes(values: Iterable[int], given: Mapping[int, str] | None) -> dict[int, str]:
    """Name foreground values in ascending order: as given, or else like `class_2`.

    Raises:
        InputError: Two classes, or a class and the background, would share a name.
    """
    names = {value: (given or {}).get(value, f"class_{value}") for value in sorted(set(values))}
    if len({BACKGROUND, *map(str.lower, names.values())}) <= len(names):
        raise InputError(f"Class names must differ from each other and from '{BACKGROUND}', but are {names}.")
    return names


def find_structures(mask: np.ndarray) -> Iterator[Structure]:
    """Yield the connected structures of a 2D or 3D mask, class by class."""
    for value, outer in class_boxes(mask).items():
        components, _ = ndimage.label(mask[outer] == value, np.ones((3,) * mask.ndim))
        for index, inner in class_boxes(components).items():
            box = tuple(slice(o.start + i.start, o.start + i.stop) for o, i in zip(outer, inner, strict=True))
            yield Structure(value, box, components[inner] == index)


def _varies_like_an_image(values: np.ndarray) -> bool:
    steps = np.diff(values[values > 0])
    return bool(np.count_nonzero(steps) > max(len(steps) / 2, _FEW_CLASSES))
