"""Which part of a case the network sees in a step: a patch around a label, or the whole scan."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from nibabel.affines import from_matvec

from monai_weaksup.data.cases import PreparedCase
from monai_weaksup.data.sampling.augmentation import random_pose, random_stretch
from monai_weaksup.plan import Plan

_ROAMING_SHARE = 0.3  # Patches that may lie anywhere with a label, so that far background is learnt too.
_ROAMING_TRIES = 20
_WHOLE_VOXELS = 2**20  # A whole view may have this many, or as many as a batch of patches if that is more.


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
    slack = size // 12
    centre = np.clip(voxel + rng.uniform(-0.25, 0.25, 3) * size, limits.min(0) - slack, limits.max(0) + slack)
    # A whole position keeps unrotated patches, and thick slices, on the scan's own voxels.
    position = np.rint(np.linalg.solve(pose, voxel - centre) + half).clip(0, size - 1)
    return PatchGrid(tuple(plan.schedule.patch_size), from_matvec(pose, voxel - pose @ position))


def whole_view(shape: Sequence[int], plan: Plan, rng: np.random.Generator) -> PatchGrid:
    """Draw a stretched view of all of a scan, with coarser voxels if it is too large.

    It is not rotated, which would add corners of padding.
    """
    step, spacing = random_stretch(rng, plan), np.asarray(plan.preprocessing.spacing)
    while np.prod(np.maximum(shape / step, 1)) > most_whole_voxels(plan):
        step = np.maximum(step, 1.05 * np.min(step * spacing, where=shape > step, initial=np.inf) / spacing)
    needed = np.ceil(shape / step)
    # Batch norm needs more than one voxel at the lowest level.
    size = np.maximum(np.ceil(needed / plan.network.divisor), [1, 1, 2]) * plan.network.divisor
    start = (step - 1) / 2 - rng.integers(size - needed + 1) * step
    return PatchGrid(tuple(size.astype(int).tolist()), from_matvec(np.diag(step), start))


def most_whole_voxels(plan: Plan) -> int:
    """Return the size beyond which a whole view is coarsened."""
    return max(_WHOLE_VOXELS, plan.schedule.batch_size * math.prod(plan.schedule.patch_size))


def _pick_voxel(case: PreparedCase, rng: np.random.Generator) -> np.ndarray:
    """Draw a labelled voxel: usually of an annotated class, each as likely as the others."""
    if rng.random() < _ROAMING_SHARE:
        voxels = rng.integers(case.annotation.shape, size=(_ROAMING_TRIES, 3))
        labels = (case.annotation if case.is_full_mask else case.propagated)[tuple(voxels.T)]
        if labels.max() >= 0:
            return voxels[np.argmax(labels >= 0)]
    channels = case.anchors[:, 0]
    present = np.unique(channels)
    has_background_strokes = case.marked[0] and not case.is_full_mask
    wanted = present if has_background_strokes or present.max() == 0 else present[present > 0]
    return rng.choice(case.anchors[channels == rng.choice(wanted), 1:])
