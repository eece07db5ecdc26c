"""The batch for each step of training."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from nibabel.affines import from_matvec
from torch import Tensor
from torch.utils.data import Dataset

from monai_weaksup.data.augmentation import random_appearance, random_pose
from monai_weaksup.data.cases import Case, Classes
from monai_weaksup.data.plan import Plan
from monai_weaksup.data.store import CaseStore, PreparedCase
from monai_weaksup.data.warp import cut_patch
from monai_weaksup.errors import InputError

_ROAMING_SHARE = 0.3  # Patches that may lie anywhere with a label, so that far background is learnt too.
_ROAMING_TRIES = 20


class TrainingBatches(Dataset):
    """Augmented patches, one whole batch per index, so a data loader needs `batch_size=None`.

    A batch depends on the plan's seed and its index alone, not on workers or on earlier batches. Every
    patch holds a label. The keys are `image` (augmented), `guide` (the same before its intensities were
    changed), and `label`, `propagated`, `unknown` and `mask`, as `Context` describes them.

    Args:
        data: The cases. Those without an annotation are left out.
        classes: What the values in their annotations mean.
        plan: Gives the grid, patch, batch size, steps and seed.
        cache_dir: A folder for the prepared cases.
    """

    def __init__(self, data: Sequence[Case], classes: Classes, plan: Plan, cache_dir: Path | str) -> None:
        if (classes.names, classes.values) != (plan.classes.names, plan.classes.values):
            raise InputError(
                f"The data set has the classes {classes.names}, but the plan {plan.classes.names}."
            )
        self.data, self.plan = [case for case in data if case.annotations], plan
        self.store = CaseStore(self.data, classes, plan, cache_dir)
        self._usable: list[int] = []

    def __len__(self) -> int:
        return self.plan.steps

    def __getitem__(self, step: int) -> dict[str, Tensor]:
        if not 0 <= step < len(self):
            raise IndexError(step)
        self.prepare()
        rng = np.random.default_rng([self.plan.seed, step])
        items = [self._draw(self.store[int(i)], rng) for i in rng.choice(self._usable, self.plan.batch_size)]
        batch = {key: torch.stack([item[key] for item in items]) for key in items[0]}
        if not batch["unknown"].any():
            del batch["unknown"]  # Spares the losses a second softmax.
        return batch

    def prepare(self, on_case: Callable[[], object] = lambda: None) -> None:
        """Prepare the cases, unless that is done, calling `on_case` after each.

        Raises:
            InputError: A file is unusable, or a class is annotated in no case.
        """
        if self._usable:
            return
        if not self.data:
            raise InputError("There are no annotated cases to train on. Pass a dataset file.")
        self.store.prepare(on_case)
        painted = np.array([self._painted(case) for case in self.store])
        for channel in np.flatnonzero(~painted.any(axis=0)).tolist():
            advice = "Annotate it, or remove it from 'classes'."
            if channel == 0:
                advice = "Paint background strokes around the structures, or nothing limits their size."
            folder = self.data[0].annotations[0].path.parent
            raise InputError(f"No annotation in {folder} marks '{self.plan.class_names[channel]}'. {advice}")
        self._usable = np.flatnonzero(painted.any(axis=1)).tolist()

    def _painted(self, case: PreparedCase) -> np.ndarray:
        return np.bincount(case.anchors[:, 0], minlength=len(self.plan.class_names)) > 0

    def _draw(self, case: PreparedCase, rng: np.random.Generator) -> dict[str, Tensor]:
        transform = _place(
            _pick_voxel(case, rng), random_pose(rng, self.plan), case, self.plan.patch_size, rng
        )
        patch = cut_patch(case, transform, self.plan.patch_size)
        guide, mask, label, propagated = map(torch.from_numpy, patch)
        return {
            "image": random_appearance(guide, rng, self.plan) * mask,
            "guide": guide,
            "mask": mask,
            "label": label,
            "propagated": propagated,
            "unknown": torch.from_numpy(~self._painted(case) & (not case.is_full_mask)),
        }


def _pick_voxel(case: PreparedCase, rng: np.random.Generator) -> np.ndarray:
    """Draw a labelled voxel: usually of an annotated class, each as likely as the others."""
    if rng.random() < _ROAMING_SHARE:
        voxels = rng.integers(case.annotation.shape, size=(_ROAMING_TRIES, 3))
        labels = (case.annotation if case.is_full_mask else case.propagated)[tuple(voxels.T)]
        if labels.max() >= 0:
            return voxels[np.argmax(labels >= 0)]
    channels = case.anchors[:, 0]
    present = np.unique(channels)
    wanted = present[present > 0] if case.is_full_mask and present.max() > 0 else present
    return rng.choice(case.anchors[channels == rng.choice(wanted), 1:])


def _place(
    voxel: np.ndarray, pose: np.ndarray, case: PreparedCase, shape: Sequence[int], rng: np.random.Generator
) -> np.ndarray:
    """Return the matrix from patch to case that holds `voxel`, and leaves little of the patch outside."""
    size = np.asarray(shape)
    half = (size - 1) / 2
    limits = np.stack([half, np.subtract(case.annotation.shape, 1) - half])
    slack = size // 12
    centre = np.clip(voxel + rng.uniform(-0.25, 0.25, 3) * size, limits.min(0) - slack, limits.max(0) + slack)
    # A whole position keeps unrotated patches, and thick slices, on the scan's own voxels.
    position = np.rint(np.linalg.solve(pose, voxel - centre) + half).clip(0, size - 1)
    return from_matvec(pose, voxel - pose @ position)
