"""Soft labels from several sources that may abstain, each weighed by how well it agrees with the rest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage, special

from monai_weaksup.data.grids import bounding_box, grow, sample_voxels
from monai_weaksup.plan import UNLABELLED

Spacing = Sequence[float] | np.ndarray

_ROUNDS = 100
_VOXELS_PER_SCAN = 100_000
_NO_FILE = -2  # Unlike abstaining here and there, it says nothing about which classes a source votes for.
_EVIDENCE_BLUR, _NEIGHBOUR_BLUR = 0.6, 1.0  # In the finest voxels.
_NEIGHBOUR_WEIGHT = 4.0
_MARGIN = 4  # The voxels that the blurs reach.


@dataclass(frozen=True, eq=False)
class LabelModel:
    """Snorkel's label model (Ratner et al., 2017), fitted by Dawid and Skene's EM over a whole data set.

        P(k | votes) ~ P(k) product_{s that vote} P(vote_s | k)

    Sources are taken to err independently. It takes three to tell which of them is right.

    Votes are integers `(sources, *spatial)`: a class from 0, or -1 to abstain. A source that left a scan
    out has -1 everywhere. Only voxels next to a foreground vote count, or the empty background would make
    every source look perfect. A vote that stands alone says nothing of its source's skill, and is kept.

    Attributes:
        prior: `P(k)`, `(K,)`.
        tables: `P(source s votes v | k)`, `(sources, K, K)`. What a row lacks to 1 is the chance to abstain.
        scans: How many scans each source voted in, `(sources,)`.
        named: Whether each source voted for each class where another voted too, `(sources, K)`.

    Example:
        >>> votes = np.zeros((3, 8, 8), int)
        >>> votes[0, 2:6, 2:6] = votes[1, 2:6, 2:7] = votes[2, 1:4, 1:6] = 1
        >>> model = LabelModel.fit([votes], classes=2)
        >>> int(model.dice[:, 1].argmax()), int(model.fuse(votes).argmax(0).sum())
        (0, 16)
    """

    prior: np.ndarray
    tables: np.ndarray
    scans: np.ndarray
    named: np.ndarray

    @classmethod
    def fit(cls, scans: Iterable[np.ndarray], *, classes: int) -> LabelModel:
        """Estimate each source's skill from the votes on some scans, which are read one at a time.

        Raises:
            ValueError: There is no scan, a vote is no class, or the scans differ in their sources.
        """
        tallies = [_tally(_checked(votes, classes)) for votes in scans]
        if len({len(present) for *_, present in tallies}) != 1:
            raise ValueError("`scans` must hold at least one array of votes, each with the same sources.")
        rows, row_counts, present = zip(*tallies, strict=True)
        patterns, inverse = np.unique(np.concatenate(rows), axis=0, return_inverse=True)
        counts = np.bincount(inverse.ravel(), np.concatenate(row_counts))[:, None]
        ballots = (patterns.T[..., None] == np.arange(classes)).astype(float)  # Source, pattern, vote.
        posterior = ballots.sum(0) / ballots.sum((0, 2))[:, None]
        is_shared = ballots.sum((0, 2))[:, None] > 1
        # One imagined right vote, and one spread over all classes, keep a rare class from 0 and 1.
        imagined = np.eye(classes) + 1 / classes
        for _ in range(_ROUNDS):
            weights = np.where(is_shared, counts, 0) * posterior
            joint = weights.T @ ballots + imagined
            prior = (weights.sum(0) + 1) / (weights.sum() + classes)
            # Given that a source votes, or the classes would come to explain where the sources abstain.
            skill = joint / joint.sum(2, keepdims=True)
            evidence = (ballots @ np.log(skill).swapaxes(1, 2)).sum(0)
            np.copyto(posterior, special.softmax(np.log(prior) + evidence, 1), where=is_shared)
        voted = (patterns.T >= 0) @ (counts * posterior) + imagined.sum(1)
        seen = (patterns.T != _NO_FILE) @ (counts * posterior) + imagined.sum(1)
        named = ballots.any(1, where=is_shared)
        return cls(prior, skill * (voted / seen)[..., None], np.sum(present, axis=0), named)

    @property
    def dice(self) -> np.ndarray:
        """Each source's estimated Dice where it votes, `(sources, K)`, and NaN for a class not `named`."""
        joint = self.prior[:, None] * self.tables
        overlap = 2 * joint.diagonal(axis1=1, axis2=2) / (joint.sum(1) + joint.sum(2))
        return np.where(self.named, overlap, np.nan)

    @property
    def coverage(self) -> np.ndarray:
        """The share of each class that each source votes on, in the scans that it has, `(sources, K)`."""
        return self.tables.sum(2)

    def fuse(self, votes: np.ndarray, *, spacing: Spacing | None = None) -> np.ndarray:
        """Return one scan's soft labels, `(K, *spatial)`, which are all zero where every source abstains.

        Where votes differ, the neighbouring voxels have a say too. Without it three raters nearly always
        come down to a majority vote. Elsewhere they have none, so points and thin walls survive.

        Args:
            votes: `(sources, *spatial)`.
            spacing: The voxel size, so that thick slices are not mixed. None means cubes.

        Raises:
            ValueError: A vote is no class, or the sources are not those that were fitted.
        """
        if len(votes := _checked(votes, len(self.prior))) != len(self.tables):
            raise ValueError(f"`votes` must have {len(self.tables)} sources first, got shape {votes.shape}.")
        highest = votes.max(0)
        soft = np.zeros((len(self.prior), *highest.shape), np.float32)
        soft[0] = highest == 0
        if box := bounding_box(highest > 0, _MARGIN):
            crop, sizes = (slice(None), *box), np.ones(highest.ndim) if spacing is None else spacing
            posterior = self._posterior(votes[crop], np.min(sizes) / np.asarray(sizes))
            np.copyto(soft[crop], posterior, where=_near_foreground(votes[crop]))
        return soft

    def _posterior(self, votes: np.ndarray, scale: np.ndarray) -> np.ndarray:
        logs = np.pad(np.log(self.tables, dtype=np.float32), ((0, 0), (0, 0), (0, 1)))  # -1 picks the zeros.
        evidence = np.zeros((len(self.prior), *votes.shape[1:]), np.float32)
        for table, vote in zip(logs, votes, strict=True):
            evidence += table[:, vote]
        highest = votes.max(0)
        prior = np.log(self.prior, dtype=np.float32).reshape(-1, *[1] * highest.ndim)
        sole = np.equal.outer(np.arange(len(prior)), highest)
        posterior = np.where((votes >= 0).sum(0) > 1, special.softmax(evidence + prior, 0), sole)
        disputed = ((votes >= 0) & (votes != highest)).any(0)
        scores = ndimage.gaussian_filter(evidence, [0, *_EVIDENCE_BLUR * scale])[:, disputed]
        neighbours = ndimage.gaussian_filter(posterior, [0, *_NEIGHBOUR_BLUR * scale])[:, disputed]
        posterior[:, disputed] = special.softmax(scores + _NEIGHBOUR_WEIGHT * neighbours, 0)
        return posterior


def majority_vote(votes: np.ndarray) -> np.ndarray:
    """Return each voxel's commonest vote, or -1 if there is none. A tie goes to the earlier source."""
    labels, most = np.full_like(votes[0], UNLABELLED), np.zeros(votes.shape[1:], np.int16)
    for vote in votes:
        support = np.where(vote >= 0, (votes == vote).sum(0, dtype=np.int16), 0)
        np.copyto(labels, vote, where=support > most)
        np.maximum(most, support, out=most)
    return labels


def _checked(votes: np.ndarray, classes: int) -> np.ndarray:
    votes = np.asarray(votes)
    is_array = votes.dtype.kind in "biu" and votes.ndim > 1 and votes.size > 0
    if not is_array or votes.min() < UNLABELLED or votes.max() >= classes:
        raise ValueError(
            f"Votes must be integers from -1 to {classes - 1} of shape (sources, *spatial), got "
            f"{votes.dtype} of shape {votes.shape} with the values {np.unique(votes)}."
        )
    return votes.astype(np.int16, copy=False)


def _near_foreground(votes: np.ndarray) -> np.ndarray:
    """Mark the voxels that have a vote, and that have or touch one for the foreground."""
    highest = votes.max(0)
    return grow(highest > 0, 1) & (highest >= 0)


def _tally(votes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a scan's distinct rows of votes, how many voxels have each, and which sources took part."""
    present = votes.reshape(len(votes), -1).max(1) >= 0
    rows = np.where(present, votes[:, _near_foreground(votes)].T, _NO_FILE)
    sample = rows[sample_voxels(np.arange(len(rows)), _VOXELS_PER_SCAN)]
    patterns, counts = np.unique(sample, axis=0, return_counts=True)
    return patterns, counts * (len(rows) / max(len(sample), 1)), present
