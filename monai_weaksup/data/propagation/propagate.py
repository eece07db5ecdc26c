"""Rough labels for a scan, from whatever hints it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_weaksup.data.annotations.supervision import Supervision
from monai_weaksup.data.grids import grow
from monai_weaksup.data.propagation.from_shapes import ShapeEstimate, blur, estimate_shapes
from monai_weaksup.data.propagation.from_strokes import propagate_labels
from monai_weaksup.data.propagation.look_alikes import find_look_alikes
from monai_weaksup.plan import UNLABELLED

_BINS = 32
_ROUNDS = 3
_SURROUNDINGS = 3  # A structure's look is compared with what else lies in this many times its volume.
_WIDE_RANGE = 4  # Volumes that vary by more than this factor suggest lesions, and so unmarked siblings.


class PropagatedLabels(NamedTuple):
    """What a case's hints imply, as channel indices on their grid.

    Attributes:
        labels: Those to train on, and -1 elsewhere.
        completed: The best guess for every voxel.
        cores: The strokes, and the likeliest voxel of each guessed structure. -1 elsewhere.
        known: Whether the labels account for each class. The others may be anywhere.
        trust: The weight that the labels deserve late in training, from 0 to 1.
    """

    labels: np.ndarray
    completed: np.ndarray
    cores: np.ndarray
    known: np.ndarray
    trust: float


def propagate_supervision(image: np.ndarray, hints: Supervision) -> PropagatedLabels:
    """Spread strokes that have background around them, and grow every other class to its size.

    A grown class takes its likeliest voxels up to its smallest volume. Those up to its largest stay
    unlabelled, and the rest is background.

    Args:
        image: `(C, X, Y, Z)`, normalised.
        hints: On the same grid. The annotation is no full mask.
    """
    annotation, marked, spacing = hints.annotation, hints.marked, hints.grid.spacing
    is_spread = marked[0] and marked[1:].any()
    known = np.array([hints.volume_ml(k)[1] == 0 or (is_spread and marked[k]) for k in range(len(marked))])
    guesses = [g for k in np.flatnonzero(~known[1:]) + 1 for g in estimate_shapes(image, hints, int(k))]
    known[[guess.channel for guess in guesses]] = True
    known[0] = marked[0] or known.any()
    if is_spread or not known[1:].any():
        labels, completed = propagate_labels(image, annotation, spacing=spacing)
    else:
        labels, completed = np.zeros((2, *annotation.shape), np.int16)
    cores = annotation.copy()
    if guesses:
        guesses = _with_appearance(image, [_respecting(annotation, guess) for guess in guesses], spacing)
        grown, leads = _compete(guesses, _typical, annotation.shape)
        outer, _ = _compete(guesses, lambda guess: guess.most, annotation.shape)
        inner = np.zeros_like(grown)
        for guess in guesses:
            lead = np.where(grown[guess.window] == guess.channel, leads[guess.window], -np.inf)
            lead[guess.score == -np.inf] = -np.inf
            inner[guess.window][lead >= _threshold(lead, guess.fewest)] = guess.channel
            cores[guess.window][np.unravel_index(lead.argmax(), lead.shape)] = guess.channel
        labels[outer > 0] = UNLABELLED
        if any(guess.most > _WIDE_RANGE * guess.fewest for guess in guesses):
            labels[_siblings(image, annotation, inner, outer, spacing)] = UNLABELLED
        np.copyto(labels, inner, where=inner > 0)
        np.copyto(completed, grown, where=grown > 0)
    for array in (labels, completed, cores):
        np.copyto(array, annotation, where=annotation >= 0)
    trust = 1.0 if is_spread else min((guess.trust for guess in guesses), default=1.0)
    return PropagatedLabels(labels, completed, cores, known, trust)


def _typical(guess: ShapeEstimate) -> float:
    return math.sqrt(max(guess.fewest, 1) * guess.most)


def _respecting(annotation: np.ndarray, guess: ShapeEstimate) -> ShapeEstimate:
    """Rule out the voxels that are painted as something else."""
    painted = annotation[guess.window]
    return guess._replace(score=np.where((painted < 0) | (painted == guess.channel), guess.score, -np.inf))


def _with_appearance(
    image: np.ndarray, guesses: Sequence[ShapeEstimate], spacing: np.ndarray
) -> list[ShapeEstimate]:
    """Add to each score how much likelier a voxel's intensity is inside the structure than around it.

    It is done once. Repeating it narrows the intensities until the shape falls apart.
    """
    first, _ = _compete(guesses, _typical, image.shape[1:])
    refined = []
    for guess in guesses:
        inside = first[guess.window] == guess.channel
        near = guess.score >= _threshold(guess.score, _SURROUNDINGS * _typical(guess))
        evidence = np.zeros(inside.shape, np.float32)
        for channel in image[(slice(None), *guess.window)] if inside.any() and (near & ~inside).any() else ():
            low, high = np.percentile(channel[near], [0.5, 99.5])
            bins = ((channel - low) * (_BINS / max(high - low, 1e-6))).clip(0, _BINS - 1).astype(np.intp)
            own, other = (
                ndimage.gaussian_filter1d(np.bincount(bins[mask], minlength=_BINS) / mask.sum(), 1) + 2e-3
                for mask in (inside, near & ~inside)
            )
            evidence += blur(np.log(own / other, dtype=np.float32)[bins], spacing) / len(image)
        refined.append(guess._replace(score=guess.score + evidence))
    return refined


def _compete(
    guesses: Sequence[ShapeEstimate], size_of: Callable[[ShapeEstimate], float], shape: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    """Give each structure about its size in voxels, so that a cavity keeps its middle and its wall the rim.

    A voxel goes to the structure whose threshold it passes by most. Each threshold in turn is set so that
    the structure wins enough voxels against the other classes.

    Returns:
        Each voxel's class, and how far that is ahead of the next, which may be the background.
    """
    sizes = [size_of(guess) for guess in guesses]
    margins = [g.score - _threshold(g.score, size) for g, size in zip(guesses, sizes, strict=True)]
    channels = sorted({guess.channel for guess in guesses})
    for channel in channels * _ROUNDS * (len(channels) > 1):
        rivals = np.zeros(shape, np.float32)
        for guess, margin in zip(guesses, margins, strict=True):
            if guess.channel != channel:
                np.maximum(rivals[guess.window], margin, out=rivals[guess.window])
        for guess, margin, size in zip(guesses, margins, sizes, strict=True):
            if guess.channel == channel:
                margin -= _threshold(margin - rivals[guess.window], size)
    labels, (best, second) = np.zeros(shape, np.int16), np.zeros((2, *shape), np.float32)
    for guess, margin in zip(guesses, margins, strict=True):
        window = guess.window
        labels[window][margin >= best[window]] = guess.channel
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
    """Mark the regions that look like a class and do not reach the background around the guessed ones."""
    rim = np.rint(2 * spacing.min() / spacing).astype(int)
    surely = np.maximum(inner, annotation)
    strokes = np.where(surely > 0, surely, np.where(grow(outer > 0, rim // 2) & (outer == 0), 0, UNLABELLED))
    if not (strokes == 0).any():
        return np.zeros(inner.shape, bool)
    return find_look_alikes(image, strokes, surely, rim).unrefuted
