"""Finding the cases that are unlike the rest of their data set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from monai_weaksup.data.audit.findings import Level
from monai_weaksup.data.audit.measurements import CaseFacts

Outlier = tuple[int, Level, str]
"""A case's index, and what there is to say about it."""

_MAD_TO_DEVIATION = 1.4826


@dataclass(frozen=True)
class OutlierRule:
    """How far from the median case an outlier lies.

    Attributes:
        fewest_cases: Among fewer there is no outlier.
        deviations: It lies this many robust standard deviations away, and also by one of the following.
        size_factor: In its voxel size or field of view.
        scale_factor: In the range of its intensities.
        ct_shift_hu: In the upper quartile of a CT.
        histogram_shift: In a quartile of another scan, as a share of that range.
        contrast: In the mean under a class's marks, in standard deviations of the scan.
    """

    fewest_cases: int = 3
    deviations: float = 5
    size_factor: float = 2.2
    scale_factor: float = 5
    ct_shift_hu: float = 700
    histogram_shift: float = 0.35
    contrast: float = 2


_RULE = OutlierRule()


def find_outliers(cases: Sequence[CaseFacts], class_names: Sequence[str], is_ct: bool) -> list[Outlier]:
    """Compare each case's geometry and intensities with the median case's.

    Args:
        cases: What was measured.
        class_names: The name of each channel.
        is_ct: Whether intensities have units. MR's have none, and training standardises them.
    """
    return [*_geometry(cases), *_intensity(cases, is_ct), *_contrast(cases, class_names)] if cases else []


def unusual(values: np.ndarray, least: float) -> list[int]:
    """Return the rows that lie many robust deviations, and more than `least`, from a column's median.

    Rows that are not finite take no part.

    Example:
        >>> unusual(np.array([1.0, 1.1, 0.9, np.nan, 4.0, 1.0]), least=0.5)
        [4]
    """
    values = values.reshape(len(values), -1)
    rows = np.flatnonzero(np.isfinite(values).all(axis=1))
    if len(rows) < _RULE.fewest_cases:
        return []
    distances = np.abs(values[rows] - np.median(values[rows], axis=0))
    limits = np.maximum(_RULE.deviations * _MAD_TO_DEVIATION * np.median(distances, axis=0), least)
    return rows[(distances > limits).any(axis=1)].tolist()


def _geometry(cases: Sequence[CaseFacts]) -> Iterator[Outlier]:
    # Sorted, since the order of a file's axes is of no consequence.
    spacing = np.sort([case.grid.spacing for case in cases])
    extent = np.sort([case.grid.spacing * case.grid.shape for case in cases])
    odd_spacing = unusual(np.log(spacing), np.log(_RULE.size_factor))
    odd_extent = unusual(np.log(extent), np.log(_RULE.size_factor))
    for index in odd_extent:
        message = f"Its field of view is {_against_median(extent, index)}."
        if index in odd_spacing:
            message += f" Its voxels are {_against_median(spacing, index)}. Is its header right?"
        yield index, "warning", message
    for index in sorted({*odd_spacing} - {*odd_extent}):
        yield index, "note", f"Its voxels are {_against_median(spacing, index)}."


def _against_median(sizes_mm: np.ndarray, index: int) -> str:
    own, usual = ("x".join(f"{mm:.4g}" for mm in row) for row in (sizes_mm[index], np.median(sizes_mm, 0)))
    return f"{own} mm, against a median of {usual} mm"


def _intensity(cases: Sequence[CaseFacts], is_ct: bool) -> Iterator[Outlier]:
    percentiles = np.array([case.intensities for case in cases])
    low, high = percentiles[:, :1], percentiles[:, -1:]
    with np.errstate(invalid="ignore", divide="ignore"):
        odd_range = unusual(np.log(high - low), np.log(_RULE.scale_factor))
        odd_histogram = unusual((percentiles[:, 1:-1] - low) / (high - low), _RULE.histogram_shift)
    usual = f"the median case's {np.median(low):.4g} to {np.median(high):.4g}"
    if is_ct:  # The low end is left out, since scanners fill their corners with any value.
        for index in sorted({*odd_range, *unusual(percentiles[:, -2], _RULE.ct_shift_hu)}):
            span = f"Its intensities span {low[index, 0]:.4g} to {high[index, 0]:.4g}, against {usual}."
            yield index, "warning", f"{span} Are they Hounsfield units?"
        return
    for index in odd_range:
        scale = "wider" if high[index] - low[index] > np.median(high - low) else "narrower"
        yield index, "note", f"Its intensities span a far {scale} range than {usual}. MR is standardised."
    for index in odd_histogram:
        yield index, "warning", "Its intensities are distributed unlike the others'. Is it another sequence?"


def _contrast(cases: Sequence[CaseFacts], class_names: Sequence[str]) -> Iterator[Outlier]:
    for name, contrast in zip(class_names, np.array([case.contrast for case in cases]).T, strict=True):
        for index in unusual(contrast, _RULE.contrast):
            shade = "brighter" if contrast[index] > np.nanmedian(contrast) else "darker"
            message = f"Its marks of '{name}' lie on much {shade} tissue than in other cases."
            yield index, "warning", f"{message} Are they in the right place, and of the right class?"
