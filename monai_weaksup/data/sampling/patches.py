"""Which part of a case the network sees in a step: a patch around a label, or the whole scan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec

from monai_weaksup.data.cases import PreparedCase
from monai_weaksup.data.sampling.augmentation import random_pose, random_stretch
from monai_weaksup.plan import Plan


@dataclass(frozen=True)
class SamplingRule:
    """Where patches lie, and how large a view of a whole scan may be.

    Attributes:
        anchors_per_class: How many of a class's labelled voxels are kept to centre patches on.
        roaming_share: This share of the patches lies anywhere with a label, so that far background is learnt.
        roaming_tries: How many random voxels are tried for such a patch.
        jitter: A patch's centre lies within this share of its size from the chosen voxel.
        overhang: A patch may stick out of the scan by its size over this.
        whole_voxels: A whole view may have this many voxels, or as many as a batch of patches.
    """

    anchors_per_class: int = 256
    roaming_share: float = 0.3
    roaming_tries: int = 20
    jitter: float = 0.25
    overhang: int = 12
    whole_voxels: int = 2**20


_RULE = SamplingRule()


class PatchGrid(NamedTuple):
    """A grid on a case: its shape, and the 4x4 matrix from its voxel indices to the case's."""

    shape: tuple[int, ...]
    transform: np.ndarray


def patch_view(case: PreparedCase, plan: Plan, rng: np.random.Generator) -> PatchGrid:
    """Draw a posed patch that holds a label, and that leaves little of itself outside the scan."""
    return _view_around(_pick_voxel(case, rng), case.annotation.shape, plan, rng)


def matching_view(
    shape: Sequence[int], example: PreparedCase, plan: Plan, rng: np.random.Generator
) -> PatchGrid:
    """Draw a posed patch of an unannotated scan, about where an annotated `example` has a label."""
    voxel = (_pick_voxel(example, rng) + 0.5) / example.annotation.shape * shape
    return _view_around(voxel.astype(int), shape, plan, rng)


def _view_around(voxel: np.ndarray, shape: Sequence[int], plan: Plan, rng: np.random.Generator) -> PatchGrid:
    pose, size = random_pose(rng, plan), np.asarray(plan.schedule.patch_size)
    half = (size - 1) / 2
    limits = np.stack([half, np.subtract(shape, 1) - half])
    slack, shift = size // _RULE.overhang, rng.uniform(-_RULE.jitter, _RULE.jitter, 3) * size
    centre = np.clip(voxel + shift, limits.min(0) - slack, limits.max(0) + slack)
    # A whole position keeps unrotated patches, and thick slices, on the scan's own voxels.
    position = np.rint(np.linalg.solve(pose, voxel - centre) + half).clip(0, size - 1)
    return PatchGrid(tuple(plan.schedule.patch_size), from_matvec(pose, voxel - pose @ position))


def whole_view(shape: Sequence[int], plan: Plan, rng: np.random.Generator) -> PatchGrid:
    """Draw a stretched view of all of a scan, with coarser voxels if it is too large.

    It is not rotated, which would add corners of padding.
    """

    def is_too_large(size: np.ndarray) -> bool:
        exceeds_input = np.any(size > plan.network.round_size(size))  # Some networks take one size only.
        return bool(exceeds_input or np.prod(np.maximum(size, 1)) > most_whole_voxels(plan))

    step, spacing = random_stretch(rng, plan), np.asarray(plan.preprocessing.spacing)
    while is_too_large(shape / step):
        step = np.maximum(step, 1.05 * np.min(step * spacing, where=shape > step, initial=np.inf) / spacing)
    needed = np.ceil(shape / step)
    size = np.array(plan.network.round_size(needed))
    start = (step - 1) / 2 - rng.integers(size - needed + 1) * step
    return PatchGrid(tuple(size.tolist()), from_matvec(np.diag(step), start))


def most_whole_voxels(plan: Plan) -> int:
    """Return the size beyond which a whole view is coarsened."""
    return max(_RULE.whole_voxels, plan.schedule.batch_size * math.prod(plan.schedule.patch_size))


def choose_anchors(annotation: np.ndarray) -> np.ndarray:
    """Return evenly spread voxels of each annotated class, as rows of channel, x, y and z."""
    rows = [np.empty((0, 4), np.int64)]
    for channel in np.flatnonzero(np.bincount(annotation.ravel() + 1)[1:]):
        voxels = np.flatnonzero(annotation == channel)
        picks = np.linspace(0, len(voxels) - 1, min(len(voxels), _RULE.anchors_per_class)).astype(int)
        positions = np.unravel_index(voxels[picks], annotation.shape)
        rows.append(np.column_stack([np.full(len(picks), channel), *positions]))
    return np.concatenate(rows)


def _pick_voxel(case: PreparedCase, rng: np.random.Generator) -> np.ndarray:
    """Draw a labelled voxel: usually of an annotated class, each as likely as the others."""
    if rng.random() < _RULE.roaming_share:
        voxels = rng.integers(case.annotation.shape, size=(_RULE.roaming_tries, 3))
        labels = (case.annotation if case.is_full_mask else case.propagated)[tuple(voxels.T)]
        if labels.max() >= 0:
            return voxels[np.argmax(labels >= 0)]
    channels = case.anchors[:, 0]
    present = np.unique(channels)
    has_background_strokes = case.marked[0] and not case.is_full_mask
    wanted = present if has_background_strokes or present.max() == 0 else present[present > 0]
    return rng.choice(case.anchors[channels == rng.choice(wanted), 1:])
