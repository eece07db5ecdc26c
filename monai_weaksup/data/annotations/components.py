"""Telling from the annotations which classes are one anatomical structure."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from monai_weaksup.data.cases import PreparedCase
from monai_weaksup.data.grids import find_structures
from monai_weaksup.data.plausible import rounded
from monai_weaksup.io import Grid
from monai_weaksup.plan.measured import SingleStructure


@dataclass(frozen=True)
class ComponentRule:
    """When classes count as one structure, whose islands prediction may drop.

    Attributes:
        speck: A piece below this share of the largest is a slip of the brush.
        fewest_cases: It takes this many cases that have the structure.
        exceptions: The share of them that may have more pieces, since strokes do not always join up.
        scatter: Its centre usually lies within this share of its length from its usual place.
        small_percentile: This percentile of a class's volumes counts as a small one.
        island_share: An island has less than this share of that.
    """

    speck: float = 0.002
    fewest_cases: int = 8
    exceptions: float = 0.05
    scatter: float = 0.5
    small_percentile: float = 10
    island_share: float = 0.5


_RULE = ComponentRule()


def count_pieces(labels: np.ndarray, annotation: np.ndarray, classes: int) -> np.ndarray:
    """Count the separate annotated structures and their voxels, as `(classes, 2)`.

    Row 0 is for all foreground classes together.

    Args:
        labels: Channel indices for every voxel: a full mask, or dense propagated labels.
        annotation: The channel indices that were painted, and -1 elsewhere.
        classes: The number of channels.
    """
    sizes: list[list[int]] = [[] for _ in range(classes)]
    for mask, is_union in ((labels, False), ((labels > 0).view(np.uint8), True)):
        for value, box, region in find_structures(mask):
            if (annotation[box][region] > 0).any():
                sizes[0 if is_union else value].append(int(region.sum()))
    pieces = [[size for size in group if size >= _RULE.speck * max(group)] for group in sizes]
    return np.column_stack([list(map(len, pieces)), list(map(sum, sizes))])


def single_structures(cases: Sequence[PreparedCase]) -> list[SingleStructure]:
    """Return the groups of channels that are one piece, in one place, in case after case.

    The groups tried are all foreground classes together and each alone. The place matters because people
    may mark just one lesion per scan: lesions turn up anywhere, and an organ does not.
    """
    classes = len(cases[0].pieces)
    candidates = {0: list(range(1, classes))} | {k: [k] for k in range(1, classes) if classes > 2}
    # Copies, so that the files of a large data set are not all open at once.
    facts = [
        (case.pieces.copy(), case.anchors.copy(), Grid(case.annotation.shape, case.affine.copy()))
        for case in cases
    ]
    volumes_ml = np.array([pieces[:, 1] * grid.voxel_ml for pieces, _, grid in facts]).T
    groups = []
    for index, group in candidates.items():
        counts, centres, lengths = [], [], []
        for pieces, anchors, grid in facts:
            if pieces[index, 0]:
                points = anchors[np.isin(anchors[:, 0], group), 1:]
                points_mm = (points - np.divide(grid.shape, 2)) * grid.spacing
                counts.append(pieces[index, 0])
                centres.append(points_mm.mean(0))
                lengths.append(np.ptp(points_mm, axis=0).max())
        if len(counts) < _RULE.fewest_cases or np.mean(np.greater(counts, 1)) > _RULE.exceptions:
            continue
        scatter = np.linalg.norm(centres - np.median(centres, axis=0), axis=1)
        if np.median(scatter) < _RULE.scatter * np.median(lengths):
            # An island of a group is smaller than any of its classes, in case those do not touch.
            small_ml = min(
                np.percentile(ml[ml > 0], _RULE.small_percentile) if ml.any() else 0
                for ml in volumes_ml[group]
            )
            island_ml = rounded(_RULE.island_share * small_ml, digits=2)
            groups.append(SingleStructure(channels=group, island_ml=island_ml))
    return groups
