"""Segments that overlap, such as a liver and the tumour in it, which a label map cannot hold whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from monai_weaksup.data.annotations.masks import segment_value
from monai_weaksup.io import Segmentation, read_segmentation

Overlaps = dict[int, dict[int, bool]]
"""For each class, the classes that cover a part of it in a label map, and whether they mostly lie in it."""


def find_overlaps(paths: Iterable[Path], names: Mapping[int, str]) -> Overlaps:
    """Return how the segments of some files overlap, all files taken together.

    Args:
        paths: Masks. Label maps among them have no overlaps.
        names: Each class's name by its value.
    """
    shared, sizes = Counter[tuple[int, int]](), Counter[int]()
    for path in paths:
        if segmentation := read_segmentation(path):
            for value, covering in _covering(path, segmentation, names):
                for other, count in zip(*np.unique(covering, return_counts=True), strict=True):
                    if other == value:
                        sizes[value] += int(count)
                    else:
                        shared[value, int(other)] += int(count)
    overlaps: Overlaps = {}
    for (outer, inner), count in shared.items():
        overlaps.setdefault(outer, {})[inner] = count > sizes[inner] / 2
    return overlaps


def whole_segment(path: Path, segmentation: Segmentation, value: int, names: Mapping[int, str]) -> np.ndarray:
    """Return all voxels of a class in the segmentation from `path`, whatever else they belong to."""
    region = np.zeros(segmentation.grid.shape, bool)
    for segment in segmentation.segments:
        mask = segment.mask()
        if mask.any() and segment_value(path, segment, names) == value:
            region |= mask
    return region


def restore_covered(
    labels: np.ndarray, value: int, covering: Mapping[int, bool], other: np.ndarray, other_region: np.ndarray
) -> np.ndarray:
    """Return a class of a label map, with the parts that it had to give up to the classes that cover it.

    Args:
        labels: The label map.
        value: The class.
        covering: Its entry in the `Overlaps` of the segmentations that the label map is compared with.
        other: One of those as a label map, on the same grid.
        other_region: The whole class in it. It decides wherever both agree on the covering class.
    """
    region = labels == value
    for inner, is_nested in covering.items():
        region |= (labels == inner) & np.where(other == inner, other_region, is_nested)
    return region


def _covering(
    path: Path, segmentation: Segmentation, names: Mapping[int, str]
) -> Iterable[tuple[int, np.ndarray]]:
    """Yield each foreground segment's class, and the classes that a label map gives to its voxels."""
    labels = segmentation.flatten(lambda segment: segment_value(path, segment, names)).data
    for segment in segmentation.segments:
        covering = labels[segment.mask()]
        if covering.size and (value := segment_value(path, segment, names)):
            yield value, covering
