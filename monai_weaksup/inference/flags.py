"""The reasons to doubt a prediction, as sentences for its reader."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from monai_weaksup.data.planning.ranges import describe_intensities, edge_shares, longest_side_mm
from monai_weaksup.data.plausible import ANY_SIZE
from monai_weaksup.data.preprocessing.layout import Layout
from monai_weaksup.io import Volume
from monai_weaksup.plan import Plan
from monai_weaksup.plan.measured import TrainingRanges


@dataclass(frozen=True)
class FlagRule:
    """When a difference from the training scans is worth a look. `RangeRule` sets the stored ranges.

    Attributes:
        extent_factor: A scan is this many times longer or shorter than usual.
        swap_factor: Its channels would fit this many times better in another order.
        profile_factor: Widens the volumes of a bundle that has only a profile. In format 1 they were
            measured at the plan's spacing, which may be this far from a scan's.
    """

    extent_factor: float = 3.0
    swap_factor: float = 3.0
    profile_factor: float = 2.2


_RULE = FlagRule()


def flag_prediction(image: Volume, labels: Volume, plan: Plan) -> list[str]:
    """Compare a scan and its prediction with the stated priors, and with what was usual in training.

    Args:
        image: The scan as the network saw it.
        labels: The predicted class values on the scan's own grid.
        plan: The model's plan.
    """
    ranges, volumes = plan.measured.ranges, _volumes(measure_volumes(labels, plan), plan)
    if ranges is None:
        return list(volumes)
    return [*_scan(image, plan, ranges), *volumes, *_cut_structures(labels, plan, ranges)]


def measure_volumes(labels: Volume, plan: Plan) -> dict[str, float]:
    """Return the volume in mL of each foreground class in a map of class values, by name."""
    values = torch.from_numpy(labels.data.ravel(order="K"))  # NumPy would count a copy in 64 bits.
    voxels = torch.bincount(values, minlength=max(plan.classes.values) + 1)
    names = plan.classes.names_by_value
    return {name: int(voxels[value]) * labels.grid.voxel_ml for value, name in names.items() if value}


def _scan(image: Volume, plan: Plan, ranges: TrainingRanges) -> Iterator[str]:
    own_mm, usual_mm = longest_side_mm(image.grid), ranges["extent_mm"]
    if not usual_mm / _RULE.extent_factor <= own_mm <= usual_mm * _RULE.extent_factor:
        yield f"The scan is {own_mm:.4g} mm long, and the training scans about {usual_mm:g} mm."
    if not ranges["intensities"]:
        return
    low, high = np.moveaxis(np.array(ranges["intensities"]), -1, 0)
    # From each of the scan's channels to each of the model's. Beyond 1 is out of range.
    distances = np.abs(2 * describe_intensities(image.data)[:, None] - low - high) / (high - low)
    misfit = np.square(distances).mean(-1)
    _, best = linear_sum_assignment(misfit)
    moved = np.flatnonzero(best != range(len(image.data)))
    unlike = np.flatnonzero(np.diagonal(distances)[1:].max(0) > 1)  # Any share of fill may be padding.
    if misfit[moved, moved].sum() > _RULE.swap_factor * misfit[moved, best[moved]].sum():
        yield f"The channels {_listed(plan, moved)} resemble each other's training scans. Are they swapped?"
    elif unlike.size:
        subject = "Its intensities" if len(image.data) == 1 else f"The intensities of {_listed(plan, unlike)}"
        yield f"{subject} are unlike the training scans'. Is it another sequence, scanner or body part?"


def _listed(plan: Plan, channels: np.ndarray) -> str:
    return " and ".join(f"'{plan.preprocessing.channel_names[index]}'" for index in channels)


def _volumes(volumes_ml: Mapping[str, float], plan: Plan) -> Iterator[str]:
    for index, (name, volume) in enumerate(volumes_ml.items()):
        is_stated = name in plan.volume_priors
        least, most = plan.volume_priors[name] if is_stated else _usual_volume(plan, index)
        if least <= volume <= most:
            continue
        side = "below" if volume < least else "above"
        if is_stated:
            yield f"'{name}' has {volume:.4g} mL, {side} its prior of {least:g} to {most:g} mL."
        elif volume == 0:
            yield f"'{name}' was not found, though the training scans have it."
        else:
            yield f"'{name}' has {volume:.4g} mL, {side} the expected {least:.3g} to {most:.3g} mL."


def _usual_volume(plan: Plan, index: int) -> tuple[float, float]:
    """Return a range that holds the training labels' volumes and the network's own, which may differ."""
    profile, ranges = plan.measured.profile, plan.measured.ranges
    predicted = profile["volume_ml"][index] if profile else ANY_SIZE
    if ranges is None and 1 in plan.schedule.patch_size:  # Format 1 overstated those of 2D images tenfold.
        return ANY_SIZE
    if ranges is None:
        return predicted[0] / _RULE.profile_factor, predicted[1] * _RULE.profile_factor
    labelled = ranges["volume_ml"][index]
    if tuple(labelled) == ANY_SIZE:
        return predicted[0], predicted[1]
    if tuple(predicted) == ANY_SIZE:
        return labelled[0], labelled[1]
    return min(labelled[0], predicted[0] or labelled[0]), max(labelled[1], predicted[1])


def _cut_structures(labels: Volume, plan: Plan, ranges: TrainingRanges) -> Iterator[str]:
    order = Layout.of(labels.grid, plan).order
    shares = edge_shares(labels.data, plan.classes.values[1:])[:, order]
    for name, is_cut in zip(plan.classes.names[1:], shares > ranges["edge_share"], strict=True):
        if is_cut.any():
            yield f"'{name}' is cut by the edge of the scan, so its volume is too small."
