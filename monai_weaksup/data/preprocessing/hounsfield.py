"""Telling from its values whether an image is in Hounsfield units, where air is -1000 and water is 0."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from monai_weaksup.data.preprocessing.intensity import sample_intensities, without_padding
from monai_weaksup.io import Grid
from monai_weaksup.plan import Channel


@dataclass(frozen=True)
class HounsfieldRule:
    """What holds for any CT of a patient, in HU.

    Attributes:
        air: Values below this are air, or padding.
        below_air: Values below this can only be padding.
        soft_tissue: Fat, fluid and organs lie within this distance of 0.
        bone: Values above this are bone, contrast agent or metal.
        metal: Values above this are metal, which fills under 1% of a scan.
        narrowest: The values span at least this much.
        negative: Values below this are more than what interpolation leaves in an image without any.
        zero: A darkest value this near 0 is the floor of a scale without negative values.
        noise: Nearly all of one tissue, or of the air, lies within this distance of its median.
        offset: What scanners add, to store no negative values.
        fat: Values below this are fat or air.
        widest_organ_mm: A scan that is longer than this along two axes shows some fat or air.
    """

    air: float = -800
    below_air: float = -1100
    soft_tissue: float = 150
    bone: float = 500
    metal: float = 5000
    narrowest: float = 20
    negative: float = -5
    zero: float = 12
    noise: float = 40
    offset: float = 1024
    fat: float = -50
    widest_organ_mm: float = 150


_HU = HounsfieldRule()


def wrong_units(image: np.ndarray, grid: Grid, channel: Channel) -> str | None:
    """Say why an `(X, Y, Z)` image is not what a model's channel takes, as a sentence without its subject."""
    values = sample_intensities(image)
    if channel.hounsfield and (cause := why_not_hounsfield(values, grid)):
        return (
            f"is not CT in Hounsfield units, which the model takes. Its values run from {values.min():.4g} "
            f"to {values.max():.4g}, and {cause}. If it is CT, export it without a window or an offset."
        )
    if channel.hounsfield is False and is_surely_ct(values):
        return (
            "is CT, with air near -1000 and soft tissue near 0, but the model takes another modality. "
            "CT needs a model of its own."
        )
    return None


def why_not_hounsfield(values: np.ndarray, grid: Grid | None = None) -> str | None:
    """Return why a sample of an image's voxels cannot be in Hounsfield units, or None if it can.

    A CT that was cropped inside the body has no air, and passes. But if its `grid` is wider than any
    organ, it must show fat.
    """
    measured = without_padding(values)
    darkest, dark, middle, bright, brightest = np.percentile(measured, [0.5, 5, 50, 90, 99])
    if np.ptp(values) < _HU.narrowest:
        return "they hardly differ, as after scaling to 0 to 1"
    if dark > _HU.bone or brightest > _HU.metal:
        return "they are far too high for soft tissue"
    if measured.min() >= 0 or not (has_air(values) or has_negatives(values)):
        if values.max() == np.iinfo(np.uint8).max:
            return "they end at 255, as in an 8-bit picture"
        if dark < _HU.zero or (darkest < _HU.zero and dark < middle - _HU.noise):
            return "the dark parts lie near 0, where air would be -1000 and fat -100"
        if middle > 2 * _HU.soft_tissue and not has_air(values):
            return "none is negative like air or fat, and most are too high for soft tissue"
    if abs(dark) < _HU.noise and bright > _HU.bone and _is_offset(measured):
        return "the darkest lie near 0 and the tissue far above, as after adding 1024"
    if np.mean(values < _HU.below_air) > 0.05 and not _has_soft_tissue(measured):
        return "they are far too low for soft tissue"
    if values.min() == np.iinfo(np.int8).min and values.max() == np.iinfo(np.int8).max:
        return "they span 256 levels, as in an 8-bit picture"
    is_wide = grid is not None and np.median(grid.spacing * grid.shape) > _HU.widest_organ_mm
    if is_wide and np.percentile(values, 0.5) > _HU.fat:
        return "none is as low as fat or air, which a scan of this size would show"
    return None


def has_air(values: np.ndarray) -> bool:
    """Tell whether a sample of an image's voxels reaches down to air, as MR does not."""
    return bool(np.percentile(values, 0.5) < _HU.air)


def has_negatives(values: np.ndarray) -> bool:
    """Tell whether a sample of an image's voxels has negative values other than padding, as fat is in CT."""
    return bool(np.percentile(without_padding(values), 0.5) < _HU.negative)


def is_surely_ct(values: np.ndarray) -> bool:
    """Tell whether a sample of an image's voxels shows a patient in air, and not just an MR's padding."""
    body = values[values > _HU.air]
    if not body.size or not has_air(values) or why_not_hounsfield(values):
        return False
    return has_negatives(body) and bool(abs(np.median(without_padding(body))) < _HU.soft_tissue)


def _is_offset(values: np.ndarray) -> bool:
    """Tell whether the bright voxels are soft tissue plus the offset. Bone would be spread more widely."""
    quartiles = np.percentile(values[values > _HU.bone], [25, 75])
    return bool(np.abs(quartiles - _HU.offset).max() < _HU.soft_tissue)


def _has_soft_tissue(values: np.ndarray) -> bool:
    """Tell whether more voxels lie around 0 than in the band below, which only borders with air fill."""
    below, around = np.histogram(values, np.array([-3, -1, 1]) * _HU.soft_tissue)[0]
    return bool(around > below)
