"""The few facts about a data set from which a plan follows."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from nibabel.orientations import aff2axcodes
from scipy.spatial import KDTree

from monai_weaksup.data.annotations.read import read_case_image
from monai_weaksup.data.annotations.supervision import Supervision, read_supervision
from monai_weaksup.data.cases import Case
from monai_weaksup.data.dataset.load import DatasetSpec
from monai_weaksup.data.grids import bounding_box, find_structures, grow
from monai_weaksup.data.planning.settings import PLANNING
from monai_weaksup.data.preprocessing.hounsfield import has_air, has_negatives, why_not_hounsfield
from monai_weaksup.data.preprocessing.intensity import normalise, sample_intensities
from monai_weaksup.data.preprocessing.layout import orient
from monai_weaksup.data.propagation.propagate import propagate_supervision
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, read_grid
from monai_weaksup.ops.jit import run_tasks
from monai_weaksup.plan import Channel, LabelSpace
from monai_weaksup.plan.preprocessing import default_channel_names, slice_spacing, thick_axis

_EVENLY = np.linspace(0, 1, 1000)

THICK_FIRST = {"S": "SRA", "A": "ASR", "R": "RAS"}
"""The right-handed axes that start with each direction."""


@dataclass(frozen=True)
class DatasetStatistics:
    """A data set's typical scan.

    Attributes:
        axes: The world direction of the axes below, with any thick slices first.
        spacing: The median voxel size in mm.
        extent_mm: The median field of view.
        channels: What each image channel holds, and how to scale it.
        smallest_mm: How long the annotated structures, or strokes, of the smallest class usually are.
        thinnest_mm: About half the thickness of the thinnest class.
    """

    axes: str
    spacing: np.ndarray
    extent_mm: np.ndarray
    channels: list[Channel]
    smallest_mm: float
    thinnest_mm: float


@dataclass(frozen=True)
class _Sample:
    grid: Grid
    voxels: list[np.ndarray]  # Some of each image channel's.
    foreground: dict[int, np.ndarray]  # Per class, the quantiles of each image channel as a column.
    lengths_mm: list[tuple[int, float]]
    depths_mm: list[tuple[int, float]]


def measure_dataset(dataset: DatasetSpec) -> DatasetStatistics:
    """Read every annotated case's header, and the voxels of a few that show every class.

    Raises:
        InputError: No case is annotated, or one of those files is unusable.
    """
    cases = [case for case in dataset.cases if case.is_supervised]
    if not cases:
        raise InputError(f"{dataset.path}: no image has an annotation.")
    grids = [read_grid(case.image) for case in cases]
    axes, _ = Counter(map(_thick_axes, grids)).most_common(1)[0]
    orders = [list(orient(grid, axes or "RAS", thick_first=axes is not None)[0]) for grid in grids]
    spacings = np.array(
        [slice_spacing(grid.spacing, grid.shape)[order] for grid, order in zip(grids, orders, strict=True)]
    )
    shapes = np.array([np.take(grid.shape, order) for grid, order in zip(grids, orders, strict=True)])

    chosen = _choose_cases(cases, dataset.classes)
    found: dict[Case, _Sample] = {}
    run_tasks(lambda case: found.update({case: _read_sample(case, dataset.classes)}), chosen)
    samples = [found[case] for case in chosen]
    return DatasetStatistics(
        axes=axes or "RAS",
        spacing=np.median(spacings, axis=0),
        extent_mm=np.median(spacings * shapes, axis=0),
        channels=_describe_channels(dataset, samples),
        smallest_mm=_smallest_mm([length for sample in samples for length in sample.lengths_mm]),
        thinnest_mm=_smallest_mm([depth for sample in samples for depth in sample.depths_mm]),
    )


def _thick_axes(grid: Grid) -> str | None:
    """Return right-handed axes that start across the scan's slices, if they are thick."""
    axis = thick_axis(grid.spacing, grid.shape)
    return None if axis is None else THICK_FIRST[aff2axcodes(grid.affine, labels=("RR", "AA", "SS"))[axis]]


def _choose_cases(cases: Sequence[Case], classes: LabelSpace) -> list[Case]:
    """Return a few evenly spaced cases, and further ones until every class is in several."""
    chosen = list(cases[:: math.ceil(len(cases) / PLANNING.cases_read)])
    others = [case for case in cases if case not in chosen]
    if not others:
        return chosen
    seen = Counter(channel for case in chosen for channel in _classes_in(case, classes))
    for case in others:
        wanted = {channel for channel in range(1, len(classes)) if seen[channel] < PLANNING.cases_per_class}
        if not wanted:
            break
        if found := wanted & _classes_in(case, classes):
            chosen.append(case)
            seen.update(found)
    return chosen


def _classes_in(case: Case, classes: LabelSpace) -> set[int]:
    supervision = read_supervision(case, classes, read_grid(case.image))
    return {*np.flatnonzero(supervision.marked).tolist(), *_located_classes(supervision)}


def _located_classes(supervision: Supervision) -> set[int]:
    """Return the classes that have a box, or a bound which says that they are there."""
    bounds = (bound for bound in supervision.bounds if bound.descriptor != "volume" or bound.low > 0)
    return {box.channel for box in supervision.boxes} | {bound.channel for bound in bounds}


def _read_sample(case: Case, classes: LabelSpace) -> _Sample:
    image = read_case_image(case)
    supervision = read_supervision(case, classes, image.grid)
    labels = supervision.annotation
    marked = supervision.marked
    if any(not (marked[0] and marked[k]) for k in _located_classes(supervision)):  # Strokes do not show it.
        labels = propagate_supervision(
            normalise(torch.as_tensor(image.data), None).numpy(), supervision
        ).dense
    values, channels = image.data[:, labels > 0], labels[labels > 0]
    return _Sample(
        grid=image.grid,
        voxels=[sample_intensities(channel).copy() for channel in image.data],
        foreground={
            int(k): np.quantile(values[:, channels == k], _EVENLY, axis=1) for k in np.unique(channels)
        },
        lengths_mm=[
            (structure.value, float(np.max(structure.region.shape * image.grid.spacing)))
            for structure in find_structures(labels.clip(min=0))
        ],
        depths_mm=[(int(k), _depth_mm(labels, k, image.grid.spacing)) for k in np.unique(channels)],
    )


def _depth_mm(labels: np.ndarray, channel: int, spacing: np.ndarray) -> float:
    """Return how far the middle of a class lies from anything that is labelled otherwise."""
    near = labels[bounding_box(labels == channel, PLANNING.near_voxels)]
    own, other = near == channel, (near >= 0) & (near != channel)
    is_full_mask = near.min() >= 0
    if is_full_mask:
        other &= grow(own, np.ones(3, int))
    if not other.any():
        return 0.0
    voxels = np.random.default_rng(0).choice(np.argwhere(own), PLANNING.depth_samples)
    distances, _ = KDTree(np.argwhere(other) * spacing).query(voxels * spacing)
    # Strokes run along the middle. A mask's median voxel lies about half as deep.
    return float(np.median(distances)) * (2 if is_full_mask else 1)


def _describe_channels(dataset: DatasetSpec, samples: Sequence[_Sample]) -> list[Channel]:
    """Give CT a window, and leave every other channel to be standardised."""
    count = len(samples[0].voxels)
    samples = [sample for sample in samples if len(sample.voxels) == count]  # The audit names the others.
    declared: Sequence[str | None] = dataset.modality or [None]
    if len(declared) not in (1, count):
        raise InputError(
            f"{dataset.path}: 'modality' lists {len(declared)} channels, but the scans have {count}."
        )
    channels = []
    for index, name in enumerate(_channel_names(dataset, count)):
        voxels = [sample.voxels[index] for sample in samples]
        faults = [why_not_hounsfield(sample.voxels[index], sample.grid) for sample in samples]
        is_hounsfield = faults.count(None) > len(faults) / 2
        looks_like_ct = is_hounsfield and np.mean([has_air(values) for values in voxels]) >= PLANNING.in_air
        modality = declared[index % len(declared)] or ("ct" if looks_like_ct else "mr")
        window, hounsfield = None, None
        if modality == "ct":
            window = _ct_window(samples, index)
            if is_hounsfield:  # In most scans. The audit names the others.
                hounsfield = True
        elif not any(map(has_negatives, voxels)):  # A map of differences or scores can pass for CT.
            hounsfield = False
        channels.append(Channel(name=name, modality=modality, window=window, hounsfield=hounsfield))
    if len(declared) < count and declared[0] == "ct" and any(each.hounsfield for each in channels):
        # One `ct` for a scan such as PET/CT does not mean the channel that cannot be CT.
        return [
            each if each.hounsfield else replace(each, modality="other", window=None) for each in channels
        ]
    return channels


def _channel_names(dataset: DatasetSpec, count: int) -> list[str]:
    names = [name.lstrip("$@%") for name in dataset.channel_names]  # A config would run those as code.
    return names if 1 < count == len(set(names)) else default_channel_names(count, dataset.channels)


def _ct_window(samples: Sequence[_Sample], index: int) -> list[float]:
    """Return the structures' range in a channel, widened since strokes miss their rims and surroundings."""
    by_class = defaultdict(list)
    for sample in samples:
        for channel, values in sample.foreground.items():
            by_class[channel].append(values[:, index])
    # As many values of each class, so that a small or a rare one is not taken for outliers.
    foreground = [np.quantile(values, _EVENLY) for values in by_class.values()]
    low, high = np.percentile(foreground, [0.5, 99.5]) if foreground else (0, 0)
    middle, half = (low + high) / 2, max(1.25 * (high - low), PLANNING.narrowest_window) / 2
    return [float(round(middle - half)), float(round(middle + half))]


def _smallest_mm(lengths: list[tuple[int, float]]) -> float:
    channels = {channel for channel, _ in lengths}
    medians = (np.median([mm for other, mm in lengths if other == channel]) for channel in channels)
    return float(min(medians, default=0))
