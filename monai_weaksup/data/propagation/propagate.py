"""Propagating labels from whatever supervision a scan has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_weaksup.data.annotations.supervision import Supervision
from monai_weaksup.data.grids import grow
from monai_weaksup.data.propagation.from_shapes import RULE, ShapeEstimate, blur, estimate_shapes
from monai_weaksup.data.propagation.from_strokes import propagate_labels
from monai_weaksup.data.propagation.look_alikes import find_look_alikes, rim_voxels
from monai_weaksup.plan import UNLABELLED


class PropagatedLabels(NamedTuple):
    """The labels propagated from a case's supervision, as channel indices on their grid.

    Attributes:
        labels: Those to train on, and -1 elsewhere.
        dense: The likeliest label of every voxel.
        cores: The strokes, and the likeliest voxel of each estimated structure. -1 elsewhere.
        known: Whether the labels account for each class. The others may be anywhere.
        trust: The weight that the labels deserve late in training, from 0 to 1.
    """

    labels: np.ndarray
    dense: np.ndarray
    cores: np.ndarray
    known: np.ndarray
    trust: float


def propagate_supervision(image: np.ndarray, supervision: Supervision) -> PropagatedLabels:
    """Spread strokes that have background around them, and grow every other class to its size.

    A grown class takes its likeliest voxels up to its smallest volume. Those up to its largest stay
    unlabelled, and the rest is background.

    Args:
        image: `(C, X, Y, Z)`, normalised.
        supervision: On the same grid. The annotation is no full mask.
    """
    annotation, marked, spacing = supervision.annotation, supervision.marked, supervision.grid.spacing
    is_spread = supervision.has_spreading_strokes[1:].any()
    known = np.array([supervision.volume_ml(channel)[1] == 0 for channel in range(len(marked))])
    known |= supervision.has_spreading_strokes
    shapes = []
    for channel in range(1, len(known)):
        if not known[channel]:
            shapes += estimate_shapes(image, supervision, channel)
    known[[shape.channel for shape in shapes]] = True
    known[0] = known.any()
    if is_spread or not known[1:].any():
        labels, dense = propagate_labels(image, annotation, spacing=spacing)
    else:
        labels, dense = np.zeros((2, *annotation.shape), np.int16)
    cores = annotation.copy()
    if shapes:
        shapes = _with_appearance(image, [_respecting(annotation, shape) for shape in shapes], spacing)
        grown, leads = _compete(shapes, [shape.typical for shape in shapes], annotation.shape)
        outer, _ = _compete(shapes, [shape.most for shape in shapes], annotation.shape)
        inner = np.zeros_like(grown)
        for shape in shapes:
            lead = np.where(grown[shape.window] == shape.channel, leads[shape.window], -np.inf)
            lead[shape.score == -np.inf] = -np.inf
            inner[shape.window][lead >= _threshold(lead, shape.fewest)] = shape.channel
            cores[shape.window][np.unravel_index(lead.argmax(), lead.shape)] = shape.channel
        labels[outer > 0] = UNLABELLED
        if any(shape.most > RULE.wide_range * shape.fewest for shape in shapes):
            labels[_siblings(image, annotation, inner, outer, spacing)] = UNLABELLED
        np.copyto(labels, inner, where=inner > 0)
        np.copyto(dense, grown, where=grown > 0)
    for array in (labels, dense, cores):
        np.copyto(array, annotation, where=annotation >= 0)
    trust = 1.0 if is_spread else min((shape.trust for shape in shapes), default=1.0)
    return PropagatedLabels(labels, dense, cores, known, trust)


def _respecting(annotation: np.ndarray, shape: ShapeEstimate) -> ShapeEstimate:
    """Rule out the voxels that are painted as something else."""
    painted = annotation[shape.window]
    return shape._replace(score=np.where((painted < 0) | (painted == shape.channel), shape.score, -np.inf))


def _with_appearance(
    image: np.ndarray, shapes: Sequence[ShapeEstimate], spacing: np.ndarray
) -> list[ShapeEstimate]:
    """Add to each score how much likelier a voxel's intensity is inside the structure than around it.

    It is done once. Repeating it narrows the intensities until the shape falls apart.
    """
    first, _ = _compete(shapes, [shape.typical for shape in shapes], image.shape[1:])
    refined = []
    for shape in shapes:
        inside = first[shape.window] == shape.channel
        near = shape.score >= _threshold(shape.score, RULE.surroundings * shape.typical)
        evidence = np.zeros(inside.shape, np.float32)
        if inside.any() and (near & ~inside).any():
            for values in image[(slice(None), *shape.window)]:
                evidence += blur(_log_ratio(values, inside, near), spacing) / len(image)
        refined.append(shape._replace(score=shape.score + evidence))
    return refined


def _log_ratio(values: np.ndarray, inside: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Look each voxel up in the histogram of the `inside`, over that of the rest of what is `near`."""
    low, high = np.percentile(values[near], [0.5, 99.5])
    bins = ((values - low) * (RULE.bins / max(high - low, 1e-6))).clip(0, RULE.bins - 1).astype(np.intp)
    own, other = (
        ndimage.gaussian_filter1d(np.bincount(bins[mask], minlength=RULE.bins) / mask.sum(), 1) + 2e-3
        for mask in (inside, near & ~inside)
    )
    return np.log(own / other, dtype=np.float32)[bins]


def _compete(
    shapes: Sequence[ShapeEstimate], sizes: Sequence[float], scan_shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Give each structure about its size in voxels, so that a cavity keeps its middle and its wall the rim.

    A voxel goes to the structure whose threshold it passes by most. Each threshold in turn is set so that
    the structure wins enough voxels against the other classes.

    Returns:
        Each voxel's class, and how far that is ahead of the next, which may be the background.
    """
    margins = [g.score - _threshold(g.score, size) for g, size in zip(shapes, sizes, strict=True)]
    channels = sorted({shape.channel for shape in shapes})
    rounds = RULE.rounds if len(channels) > 1 else 0
    for channel in channels * rounds:
        rivals = np.zeros(scan_shape, np.float32)
        for shape, margin in zip(shapes, margins, strict=True):
            if shape.channel != channel:
                np.maximum(rivals[shape.window], margin, out=rivals[shape.window])
        for shape, margin, size in zip(shapes, margins, sizes, strict=True):
            if shape.channel == channel:
                margin -= _threshold(margin - rivals[shape.window], size)
    labels, (best, second) = np.zeros(scan_shape, np.int16), np.zeros((2, *scan_shape), np.float32)
    for shape, margin in zip(shapes, margins, strict=True):
        window = shape.window
        labels[window][margin >= best[window]] = shape.channel
        np.maximum(second[window], np.minimum(best[window], margin), out=second[window])
        np.maximum(best[window], margin, out=best[window])
    return labels, best - second


def _threshold(score: np.ndarray, size: float) -> float:
    """Return the lowest of the `size` highest scores, leaving out those that are ruled out."""
    possible = score[score > -np.inf]
    rank = min(max(round(size), 1), len(possible))
    return float(np.partition(possible, -rank)[-rank]) if rank else 0.0


def _siblings(
    image: np.ndarray, annotation: np.ndarray, inner: np.ndarray, outer: np.ndarray, spacing: np.ndarray
) -> np.ndarray:
    """Mark the regions that look like a class and do not reach the background around the estimated ones."""
    rim = rim_voxels(spacing)
    surely = np.maximum(inner, annotation)
    strokes = np.where(surely > 0, surely, np.where(grow(outer > 0, rim // 2) & (outer == 0), 0, UNLABELLED))
    if not (strokes == 0).any():
        return np.zeros(inner.shape, bool)
    return find_look_alikes(image, strokes, surely, rim).unrefuted
