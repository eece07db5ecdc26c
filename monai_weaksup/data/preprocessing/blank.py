"""Telling whether an image shows nothing."""

from __future__ import annotations

import numpy as np

from monai_weaksup.data.grids import bounding_box
from monai_weaksup.data.preprocessing.intensity import sample_intensities
from monai_weaksup.errors import InputError


def is_blank(channel: np.ndarray) -> bool:
    """Tell whether `(X, Y, Z)` has one value, apart from a few stray voxels or padding other than 0."""
    if len(np.unique(sample_intensities(channel))) > 2:
        return False
    corner = channel.flat[0]
    box = bounding_box(channel != corner) if corner else None
    low, high = np.percentile(sample_intensities(channel[box] if box else channel), [0.1, 99.9])
    return bool(low == high)


def require_content(image: np.ndarray, name: object) -> None:
    """Raise `InputError` if all channels of a scan, which the message calls `name`, are blank."""
    if all(map(is_blank, image)):
        raise InputError(f"{name} is blank: its voxels have one value. Export it again.")
