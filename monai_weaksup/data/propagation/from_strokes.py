"""Propagating strokes with the random walker, and the doubts that keep a voxel unlabelled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from monai_weaksup.data.grids import bounding_box, find_structures, grow
from monai_weaksup.data.propagation.look_alikes import find_look_alikes, rim_voxels
from monai_weaksup.ops import random_walker
from monai_weaksup.plan import UNLABELLED

Plane = tuple[slice | int, ...]


@dataclass(frozen=True)
class StrokeRule:
    """How far the random walker is believed. Lengths are in the finest voxels.

    Attributes:
        confidence: A voxel whose class has a lower probability stays unlabelled.
        reach_scale: The length of a structure whose background strokes speak for as far as it is long.
        round_enough: A class that is less round is weighted down. This is an ellipse of about 3 to 1.
        roundness_power: How steeply its weight then falls.
        thick_wall: A wall of this thickness leaves its strokes as much room as a disc does.
    """

    confidence: float = 0.6
    reach_scale: float = 12
    round_enough: float = 0.8
    roundness_power: float = 3
    thick_wall: float = 16


_RULE = StrokeRule()


class Propagation(NamedTuple):
    """The labels propagated from strokes, as channel indices on their grid.

    Attributes:
        labels: Those that are safe to train on, and -1 elsewhere.
        dense: The likeliest label of every voxel.
    """

    labels: np.ndarray
    dense: np.ndarray


def propagate_labels(
    image: np.ndarray, annotation: np.ndarray, *, spacing: Sequence[float] | np.ndarray
) -> Propagation:
    """Spread strokes with the random walker, and keep the result only where it can be trusted.

    A voxel stays unlabelled if:

    - the walker is unsure, as it is at weak edges;
    - it lies in a region that looks like a foreground class and that no background stroke crosses,
      since that may be a lesion that nobody marked;
    - it resembles a foreground class at all, and lies on a slice that nobody painted or far from a small
      structure, since a structure may continue there or have siblings.

    A class that was not painted at all may hide under any label. `PropagatedLabelLoss` allows for that.

    Args:
        image: `(C, X, Y, Z)`.
        annotation: Channel indices `(X, Y, Z)`, with 0 for background and -1 where nobody painted.
            Nothing is propagated unless it has both background and foreground.
        spacing: Voxel size in mm.
    """
    painted = annotation >= 0
    classes = np.unique(annotation[painted]).tolist()
    if len(classes) < 2 or classes[0] != 0:
        return Propagation(annotation.astype(np.int16), annotation.clip(min=0))
    dense, confidence = complete_strokes(image, annotation, spacing=spacing)
    spacing, foreground = np.asarray(spacing), dense > 0
    rim = rim_voxels(spacing)
    alike = find_look_alikes(image, annotation, dense, rim)

    doubted = confidence < _RULE.confidence
    # Just outside a marked structure its own blur looks like it, and there the walker knows better.
    doubted |= ~foreground & grow(alike.unrefuted & ~grow(foreground, rim), rim // 2)
    examined = np.zeros(painted.shape, bool)
    for plane in painted_slices(painted):
        examined[plane] = True
    examined &= _within_reach(foreground, spacing)
    doubted |= ~examined & grow(alike.possible | foreground, rim)
    labels = np.where(painted, annotation, np.where(doubted, UNLABELLED, dense))
    return Propagation(labels.astype(np.int16), dense)


def _within_reach(foreground: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Mark the surroundings of each marked structure, for which its background strokes can speak.

    The reach grows with the square of its length: small structures come in numbers, and large ones do not.
    """
    near = np.zeros(foreground.shape, bool)
    voxel = spacing / spacing.min()
    for _, box, region in find_structures(foreground.view(np.uint8)):
        reach = np.ceil(np.max(region.shape * voxel) ** 2 / _RULE.reach_scale / voxel).astype(int)
        near[tuple(slice(max(s.start - r, 0), s.stop + r) for s, r in zip(box, reach, strict=True))] = True
    return near


def complete_strokes(
    image: np.ndarray, annotation: np.ndarray, *, spacing: Sequence[float] | np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Label every voxel with the random walker, without letting thin walls swell.

    Where edges are weak, the walker meets about halfway between two strokes. But strokes in a thin wall,
    such as the myocardium, must lie close to its surface, while those beside it keep their distance. So
    each foreground class's probability is weighted by how round it came out on the painted slices.

    Args:
        image: `(C, X, Y, Z)`.
        annotation: Channel indices `(X, Y, Z)`, and -1 where nobody painted. At least one is painted.
        spacing: Voxel size in mm.

    Returns:
        The channel index of each voxel, and its probability.
    """
    classes = int(annotation.max()) + 1
    guide, seeds = torch.from_numpy(image), torch.from_numpy(annotation)
    scores = random_walker(guide, seeds, num_classes=classes, spacing=tuple(spacing)).numpy()
    labels, _ = _best(scores)
    planes = [labels[plane] for plane in painted_slices(annotation >= 0)]
    for channel in range(1, classes):
        roundness = _roundness([plane == channel for plane in planes])
        scores[channel] *= min(roundness / _RULE.round_enough, 1) ** _RULE.roundness_power
    labels, best = _best(scores)
    return labels, best / scores.sum(0)


def painted_slices(painted: np.ndarray) -> list[Plane]:
    """Index the slices, across any axis, that somebody drew on, and not those that strokes merely cross.

    Each painted voxel votes for the fullest of the three slices through it. A slice counts if most of
    its painted voxels vote for it.
    """
    voxels = np.unravel_index(np.flatnonzero(painted), painted.shape)
    counts = [np.bincount(index) for index in voxels]
    choice = np.argmax([count[index] for count, index in zip(counts, voxels, strict=True)], axis=0)
    planes: list[Plane] = []
    for axis, (count, index) in enumerate(zip(counts, voxels, strict=True)):
        votes = np.bincount(index[choice == axis], minlength=len(count))
        for position in np.flatnonzero(votes > count / 2).tolist():
            planes.append((*[slice(None)] * axis, position))
    return planes


def _roundness(masks: Sequence[np.ndarray]) -> float:
    """Return the outline that the regions of 2D masks would have as discs, over the one that they have."""
    area = outline = disc_outline = 0.0
    for mask in masks:
        if box := bounding_box(mask):
            padded = np.pad(mask[box], 1)
            areas = np.bincount(ndimage.label(padded, np.ones((3, 3)))[0].ravel())[1:]
            area += areas.sum()
            disc_outline += 2 * np.sqrt(np.pi * areas).sum()
            # A staircase is on average 4 / pi times as long as the curve that it follows.
            outline += np.pi / 4 * sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in (0, 1))
    return max(disc_outline, 2 * area / _RULE.thick_wall) / outline if area else 1.0


def _best(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the index and value of the highest score. Whole planes at a time beat `argmax` several times."""
    labels, best = np.zeros(scores.shape[1:], np.int16), scores.max(0)
    for channel in range(1, len(scores)):
        labels[scores[channel] == best] = channel
    return labels, best
