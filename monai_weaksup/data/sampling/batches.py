"""The batch for each step of training."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from monai_weaksup.data.annotations.coverage import missing_supervision
from monai_weaksup.data.cases import Case, PreparedCase
from monai_weaksup.data.sampling.augmentation import random_appearance
from monai_weaksup.data.sampling.constraints import constraint_targets
from monai_weaksup.data.sampling.patches import (
    PatchGrid,
    matching_view,
    most_whole_voxels,
    patch_view,
    whole_view,
)
from monai_weaksup.data.sampling.store import CaseStore
from monai_weaksup.data.sampling.warp import cut_patch
from monai_weaksup.errors import InputError
from monai_weaksup.plan import LabelSpace, Plan


class TrainingBatches(Dataset):
    """Augmented patches, one whole batch per index, so a data loader needs `batch_size=None`.

    A batch depends on the plan's seed and its index alone, not on workers or on earlier batches. Every
    patch holds a label. The keys are `image` (augmented), `guide` (the same before its intensities were
    changed), `case` (the index in `data`), and `label`, `propagated`, `unknown`, `undrawn` and `mask`,
    as `Context` describes them. The fewer cases have a class drawn, the more often each of them is shown.

    With bounds or boxes there are also `affine`, `bounds`, `whole`, `trust` and `boxes`. Most constraints
    hold only for a whole structure, so one step in `period` then shows a whole scan instead of patches.

    If the plan's methods need them, a batch of patches comes with as many from any case, annotated or not.
    They are under `unannotated`, with the keys `image`, `guide` and `mask`.

    Args:
        data: The cases. Those without supervision are left out.
        classes: What the values in their annotations mean.
        plan: Gives the grid, patch, batch size, steps and seed.
        cache_dir: A folder for the prepared cases.
        rank: Each of several processes that train together draws other patches.
        unannotated: Further cases, whose images alone are used.

    Attributes:
        has_bounds: Whether a case has bounds. Like the next two, it is known after `prepare`.
        has_boxes: Whether a case has boxes.
        relies_on_constraints: Whether a class is mostly learnt from seeds, boxes or descriptors, and not
            from full masks or from strokes with background around them.
    """

    def __init__(
        self,
        data: Sequence[Case],
        classes: LabelSpace,
        plan: Plan,
        cache_dir: Path | str,
        rank: int = 0,
        unannotated: Sequence[Case] = (),
    ) -> None:
        if (classes.names, classes.values) != (plan.classes.names, plan.classes.values):
            raise InputError(
                f"The data set has the classes {classes.names}, but the plan {plan.classes.names}."
            )
        self.data, self.plan = [case for case in data if case.is_supervised], plan
        self.store = CaseStore(self.data, classes, plan, cache_dir)
        self.unannotated = CaseStore(unannotated, classes, plan, cache_dir)
        self.rank, self.period = rank, 1
        self.has_bounds = self.has_boxes = self.relies_on_constraints = False
        self._usable: list[int] = []
        self._chances: np.ndarray | None = None
        self._constrained: list[int] = []

    def __len__(self) -> int:
        return self.plan.schedule.steps

    def __getitem__(self, step: int) -> dict[str, Any]:
        if not 0 <= step < len(self):
            raise IndexError(step)
        rng = np.random.default_rng([self.plan.schedule.seed, step, self.rank])
        if is_whole := self.is_constrained and step % self.period == 0:
            indices = rng.choice(self._constrained, 1)
            cases = [self.store[int(indices[0])]]
            views = [whole_view(cases[0].annotation.shape, self.plan, rng)]
        else:
            indices = rng.choice(self._usable, self.plan.schedule.batch_size, p=self._chances)
            cases = [self.store[int(index)] for index in indices]
            views = [patch_view(case, self.plan, rng) for case in cases]
        items = [self._draw(case, view, rng) for case, view in zip(cases, views, strict=True)]
        batch = _stack(items)
        batch["case"] = torch.from_numpy(indices)
        batch["undrawn"] = torch.from_numpy(self.store.undrawn[indices]) & batch["unknown"]
        for key in ("unknown", "undrawn"):
            if not batch[key].any():
                del batch[key]  # Spares the losses a second softmax.
        if self.plan.schedule.needs_unannotated and not is_whole:
            batch["unannotated"] = _stack([self._draw_unannotated(example, rng) for example in cases])
        return batch | (constraint_targets(cases, views) if self.is_constrained else {})

    @property
    def is_constrained(self) -> bool:
        """Whether any case has bounds or boxes. Asking prepares the cases."""
        self.prepare()
        return bool(self._constrained)

    def prepare(self, on_case: Callable[[], object] = lambda: None) -> None:
        """Prepare the cases, unless that is done, calling `on_case` after each.

        Raises:
            InputError: A file is unusable, or nothing locates a class or limits its size.
        """
        if self._usable:
            return
        if not self.data:
            raise InputError("There are no annotated cases to train on. Pass a dataset file.")
        self.store.prepare(on_case)
        facts = [_facts(case) for case in self.store]
        marked, boxed, anchored, bounded, voxels = map(np.array, zip(*facts, strict=True))
        if messages := missing_supervision(self.store.classes, self.data, marked, boxed):
            raise InputError("\n".join(messages))
        self.unannotated.prepare(on_case)
        constrained = bounded | boxed.any(axis=1)
        self._usable = np.flatnonzero(anchored.any(axis=1)).tolist()
        self._constrained = np.flatnonzero(constrained).tolist()
        self.has_bounds, self.has_boxes = bool(bounded.any()), bool(boxed.any())
        outlined = marked & marked[:, :1]
        only_located = anchored & ~outlined & constrained[:, None]
        self.relies_on_constraints = bool((only_located.sum(axis=0) > outlined.sum(axis=0))[1:].any())
        if self.store.undrawn.any():
            self._chances = _balanced_chances(~self.store.undrawn[self._usable, 1:])
        if self._constrained:  # Whole scans get at most about half of the time.
            whole = min(voxels[self._constrained].mean(), most_whole_voxels(self.plan))
            self.period = 1 + math.ceil(
                whole / self.plan.schedule.batch_size / math.prod(self.plan.schedule.patch_size)
            )

    def _draw(self, case: PreparedCase, view: PatchGrid, rng: np.random.Generator) -> dict[str, Tensor]:
        patch = cut_patch(case, view.transform, view.shape)
        guide, mask, label, propagated = map(torch.from_numpy, patch)
        return {
            "image": random_appearance(guide, rng, self.plan) * mask,
            "guide": guide,
            "mask": mask,
            "label": label,
            "propagated": propagated,
            "unknown": torch.from_numpy(~case.known),
        }

    def _draw_unannotated(self, example: PreparedCase, rng: np.random.Generator) -> dict[str, Tensor]:
        index = int(rng.integers(-len(self.store), len(self.unannotated)))
        case = self.store[-index - 1] if index < 0 else self.unannotated[index]
        item = self._draw(case, matching_view(case.annotation.shape, example, self.plan, rng), rng)
        return {key: item[key] for key in ("image", "guide", "mask")}


def _balanced_chances(teaches: np.ndarray) -> np.ndarray:
    """Return each case's chance if a class is picked first, and then a case that `teaches` it."""
    chances = (teaches / teaches.sum(axis=0).clip(min=1)).sum(axis=1)
    return chances / chances.sum()


def _stack(items: Sequence[dict[str, Tensor]]) -> dict[str, Any]:
    return {key: torch.stack([item[key] for item in items]) for key in items[0]}


def _facts(case: PreparedCase) -> tuple[np.ndarray, np.ndarray, np.ndarray, bool, int]:
    """Return a case's painted, boxed and anchored classes, whether it has bounds, and its size in voxels.

    They are copies, so that the files of a large data set are not all open at once.
    """
    channels = range(len(case.marked))
    boxed, anchored = np.isin(channels, case.boxes["channel"]), np.isin(channels, case.anchors[:, 0])
    return case.marked.copy(), boxed, anchored, len(case.bounds) > 0, case.annotation.size
