"""The few facts about a data set from which a plan follows."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import torch
from nibabel.orientations import aff2axcodes

from monai_weaksup.data.annotations import read_case_image
from monai_weaksup.data.cases import Case
from monai_weaksup.data.dataset_file import DatasetSpec
from monai_weaksup.data.hints import read_hints
from monai_weaksup.data.intensity import normalise
from monai_weaksup.data.layout import orient, slice_spacing
from monai_weaksup.data.masks import find_structures
from monai_weaksup.data.plan import is_thick
from monai_weaksup.data.sketch import sketch_labels
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, read_grid
from monai_weaksup.ops.jit import run_tasks

_CASES_READ = 8
_VALUES_PER_CLASS = 1000
_AIR_HU = -800
_NARROWEST_WINDOW_HU = 400
_THICK_FIRST = {"S": "SRA", "A": "ASR", "R": "RAS"}


@dataclass(frozen=True)
class Survey:
    """A data set's typical scan.

    Attributes:
        axes: The world direction of the axes below, with any thick slices first.
        spacing: The median voxel size in mm.
        extent_mm: The median field of view.
        channels: Image channels per scan.
        ct_window: The Hounsfield units that hold the structures, or None if the scans are not CT.
        smallest_mm: How long the annotated structures, or strokes, of the smallest class usually are.
    """

    axes: str
    spacing: np.ndarray
    extent_mm: np.ndarray
    channels: int
    ct_window: tuple[float, float] | None
    smallest_mm: float


@dataclass(frozen=True)
class _Sample:
    channels: int
    has_air: bool
    foreground: np.ndarray
    lengths_mm: list[tuple[int, float]]


def survey(dataset: DatasetSpec) -> Survey:
    """Read every annotated case's header, and the voxels of a few.

    Raises:
        InputError: No case is annotated, or one of those files is unusable.
    """
    cases = [case for case in dataset.cases if case.is_supervised]
    if not cases:
        raise InputError(f"{dataset.path}: no image has an annotation.")
    grids = [read_grid(case.image) for case in cases]
    axes, _ = Counter(map(_thick_axes, grids)).most_common(1)[0]
    orders = [list(orient(grid, axes or "RAS", thick_first=axes is not None)[0]) for grid in grids]
    spacings = np.array([slice_spacing(grid)[order] for grid, order in zip(grids, orders, strict=True)])
    shapes = np.array([np.take(grid.shape, order) for grid, order in zip(grids, orders, strict=True)])

    chosen = cases[:: -(-len(cases) // _CASES_READ)]
    found: dict[Case, _Sample] = {}
    run_tasks(lambda case: found.update({case: _read_sample(case, dataset)}), chosen)
    samples = [found[case] for case in chosen]
    is_ct = dataset.modality == "ct" if dataset.modality else all(sample.has_air for sample in samples)
    return Survey(
        axes=axes or "RAS",
        spacing=np.median(spacings, axis=0),
        extent_mm=np.median(spacings * shapes, axis=0),
        channels=samples[0].channels,
        ct_window=_ct_window(np.concatenate([sample.foreground for sample in samples])) if is_ct else None,
        smallest_mm=_smallest_mm([length for sample in samples for length in sample.lengths_mm]),
    )


def _thick_axes(grid: Grid) -> str | None:
    """Return right-handed axes that start across the scan's slices, if they are thick."""
    spacing = slice_spacing(grid)
    if not is_thick(np.sort(spacing)[::-1]):
        return None
    return _THICK_FIRST[aff2axcodes(grid.affine, labels=("RR", "AA", "SS"))[spacing.argmax()]]


def _read_sample(case: Case, dataset: DatasetSpec) -> _Sample:
    image = read_case_image(case)
    hints = read_hints(case, dataset.classes, image.grid)
    labels = hints.annotation.clip(min=0)
    hinted = {box.channel for box in hints.boxes} | {bound.channel for bound in hints.bounds}
    if any(not (hints.marked[0] and hints.marked[channel]) for channel in hinted):  # Strokes do not show it.
        labels = sketch_labels(normalise(torch.as_tensor(image.data), None).numpy(), hints).completed
    values, channels = image.data[0][labels > 0], labels[labels > 0]
    # As many of each class, so that a small one is not taken for outliers.
    evenly = np.linspace(0, 1, _VALUES_PER_CLASS)
    foreground = np.ravel([np.quantile(values[channels == k], evenly) for k in np.unique(channels)])
    lengths = [
        (structure.value, float(np.max(structure.region.shape * image.grid.spacing)))
        for structure in find_structures(labels)
    ]
    low, high = np.percentile(image.data[0, ::2, ::2], [0.5, 99.5])
    return _Sample(
        channels=len(image.data),
        # Air is near -1000 HU and tissue near 0. MR is not negative, unless somebody rescaled it.
        has_air=len(image.data) == 1 and low < _AIR_HU and high < 4000,
        foreground=foreground,
        lengths_mm=lengths,
    )


def _ct_window(foreground: np.ndarray) -> tuple[float, float]:
    """Return the structures' range, widened since strokes miss their rims and their surroundings."""
    low, high = np.percentile(foreground, [0.5, 99.5]) if foreground.size else (0, 0)
    middle, half = (low + high) / 2, max(1.25 * (high - low), _NARROWEST_WINDOW_HU) / 2
    return float(round(middle - half)), float(round(middle + half))


def _smallest_mm(lengths: list[tuple[int, float]]) -> float:
    channels = {channel for channel, _ in lengths}
    medians = (np.median([mm for other, mm in lengths if other == channel]) for channel in channels)
    return float(min(medians, default=0))
