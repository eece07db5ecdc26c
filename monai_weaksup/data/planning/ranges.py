"""Measuring what is usual in the training scans and their labels, for prediction to compare with."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_weaksup.data.cases import PreparedCase
from monai_weaksup.data.plausible import ANY_SIZE, around_mean, few_cases_allowance, plausible_range, rounded
from monai_weaksup.data.preprocessing.intensity import sample_intensities
from monai_weaksup.io import Grid
from monai_weaksup.plan.measured import TrainingRanges

_PERCENTILES = (5, 25, 50, 75, 95)


@dataclass(frozen=True)
class RangeRule:
    """How wide the ranges are. Each is a mean with some deviations on either side, and more for few cases.

    Attributes:
        fewest_cases: The mean and deviation of fewer cases would give each one's value away.
        most_voxels: Of a larger data set only evenly spaced cases are measured.
        cases_anyway: But never fewer than this.
        intensity_deviations: Around each figure of `describe_intensities`.
        least_intensity: The range reaches at least this far to either side.
        least_intensity_of_few: And this far around one or two few-shot scans, which show no spread.
        volume_deviations: Around the mean logarithm of a class's volume.
        least_volume_factor: The range reaches at least this factor to either side.
        lesion_factor: A class whose volume deviates by more than this factor may be of any smaller size.
        cut_factor: A class that often runs out of the scan may be this many times smaller still.
        edge_margin: Is added to the share of a class's section that usually lies at the edge.
        rare: What happens in at most this share of the cases, absence or reaching the edge, is not usual.
    """

    fewest_cases: int = 3
    most_voxels: int = 300_000_000
    cases_anyway: int = 12
    intensity_deviations: float = 4.5
    least_intensity: float = 0.4
    least_intensity_of_few: float = 0.6
    volume_deviations: float = 3.3
    least_volume_factor: float = 2.0
    lesion_factor: float = 2.5
    cut_factor: float = 5.0
    edge_margin: float = 0.3
    rare: float = 0.02


_RULE = RangeRule()


def measure_ranges(cases: Sequence[PreparedCase]) -> TrainingRanges | None:
    """Summarise the cases, each on its own grid. Fewer than three have no summary."""
    if len(cases) < _RULE.fewest_cases:
        return None
    count = min(len(cases), max(_RULE.most_voxels // cases[0].annotation.size, _RULE.cases_anyway))
    return summarise_cases(
        [describe_case(cases[int(index)]) for index in np.linspace(0, len(cases) - 1, count)]
    )


def summarise_cases(rows: Sequence[tuple]) -> TrainingRanges:
    """Return the ranges of what `describe_case` found. Of one or two cases, only the scans have any."""
    extent_mm, intensities, volume_ml, edges = map(np.array, zip(*rows, strict=True))
    edge_share = [_edge_limits(edges[volumes > 0, k]) for k, volumes in enumerate(volume_ml.T)]
    volumes = [
        _volume_range(ml, runs_out=max(edge) >= 1) for ml, edge in zip(volume_ml.T, edge_share, strict=True)
    ]
    deviations = _RULE.intensity_deviations * few_cases_allowance(len(rows))
    least = _RULE.least_intensity if len(rows) >= _RULE.fewest_cases else _RULE.least_intensity_of_few
    return TrainingRanges(
        extent_mm=rounded(np.exp(np.log(extent_mm).mean())),
        intensities=rounded(around_mean(intensities, deviations, least)),
        volume_ml=rounded(volumes),
        edge_share=edge_share,
    )


def describe_intensities(image: np.ndarray) -> np.ndarray:
    """Return, per channel of a normalised image, the share of air or fill and a few quantiles of the rest."""
    rows = []
    for values in map(sample_intensities, image):
        is_fill = values < values.min() + 1e-3
        rows.append(
            [is_fill.mean(), *np.percentile(values if is_fill.all() else values[~is_fill], _PERCENTILES)]
        )
    return np.array(rows)


def edge_shares(labels: np.ndarray, values: Sequence[int], depth: int = 1) -> np.ndarray:
    """Return, per class and axis, its section at the edge of the scan as a share of its largest section.

    Args:
        labels: A label map `(X, Y, Z)`.
        values: The value of each class in it.
        depth: How many slices at either end count as the edge.
    """
    shares, boxes = np.zeros((len(values), 3)), ndimage.find_objects(labels, max(values))
    for row, value in zip(shares, values, strict=True):
        for axis, side in enumerate(boxes[value - 1] or ()):
            slices = np.arange(side.start, side.stop)
            is_edge = (slices < depth) | (slices >= labels.shape[axis] - depth)
            if is_edge.any():
                sections = np.moveaxis(labels[boxes[value - 1]] == value, axis, 0).sum((1, 2))
                row[axis] = sections[is_edge].max() / sections.max()
    return shares


def longest_side_mm(grid: Grid) -> float:
    """Return the length of a scan's longest side. The thickness of a lone slice does not count."""
    return float(np.max(grid.spacing * grid.shape, where=np.greater(grid.shape, 1), initial=0))


def describe_case(case: PreparedCase) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """Return a case's extent, intensities, volumes and shares at the edge. An unknown volume is NaN."""
    grid, channels = Grid(case.annotation.shape, case.affine), range(1, len(case.known))
    if case.is_full_mask:
        edges = edge_shares(case.annotation, channels)
    else:  # Labels that were propagated from strokes may stop short of the last slice.
        edges = edge_shares(np.maximum(case.annotation, case.propagated), channels, depth=2)
    volume_ml = np.where(case.known[1:], case.pieces[1:, 1] * grid.voxel_ml, np.nan)
    return longest_side_mm(grid), describe_intensities(case.image), volume_ml, edges


def _edge_limits(shares: np.ndarray) -> list[float]:
    """Return the most that is usual along each axis, in tenths, given a row for each case."""
    if len(shares) < _RULE.fewest_cases:
        return [1.0] * 3
    usual = np.maximum(np.quantile(shares, 1 - _RULE.rare, axis=0), shares.mean(0) + 3 * shares.std(0))
    return (usual + _RULE.edge_margin).clip(max=1).round(1).tolist()


def _volume_range(volumes_ml: np.ndarray, *, runs_out: bool) -> tuple[float, float]:
    found = volumes_ml[volumes_ml > 0]
    if len(found) < _RULE.fewest_cases:
        return ANY_SIZE
    deviations = _RULE.volume_deviations * few_cases_allowance(len(found))
    low, high = plausible_range(found, deviations, least_factor=_RULE.least_volume_factor)
    if np.mean(volumes_ml == 0) > _RULE.rare or np.log(found).std() > math.log(_RULE.lesion_factor):
        return 0.0, high
    return low / _RULE.cut_factor if runs_out else low, high
