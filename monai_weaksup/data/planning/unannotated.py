"""Which scans without an annotation a run learns from."""

from __future__ import annotations

import math

import numpy as np

from monai_weaksup.data.cases import Case
from monai_weaksup.data.dataset.load import DatasetSpec
from monai_weaksup.io import read_grid
from monai_weaksup.plan import Plan

_MOST_PATCHES = 10_000  # Preparing scans of this many patches' voxels takes a small share of the run.
_MOST_VOXELS = 2**31  # They take 16 GB of disk while the run lasts.
_FEWEST_CASES = 4


def usable_cases(dataset: DatasetSpec) -> list[Case]:
    """Return the cases, without the unannotated scans of the patients who are kept for validation."""
    held = {case.patient for case in dataset.validation}
    return [case for case in dataset.cases if case.is_supervised or case.patient not in held]


def unannotated_cases(dataset: DatasetSpec, plan: Plan) -> list[Case]:
    """Return the cases without supervision that the plan's methods use: as many as it can afford.

    The patients who are kept for validation are never among them.
    """
    if (
        not plan.schedule.needs_unannotated
        or dataset.methods.unannotated == dataset.methods.pretraining == "none"
    ):
        return []
    cases = [case for case in usable_cases(dataset) if not case.is_supervised]
    if len(cases) <= _FEWEST_CASES:
        return cases
    typical = np.mean([math.prod(read_grid(case.image).shape) for case in _spread(cases, _FEWEST_CASES)])
    affordable = min(_MOST_PATCHES * math.prod(plan.schedule.patch_size), _MOST_VOXELS) / typical
    return _spread(cases, int(np.clip(affordable, _FEWEST_CASES, len(cases))))


def _spread(cases: list[Case], count: int) -> list[Case]:
    return [cases[index] for index in np.linspace(0, len(cases) - 1, count).round().astype(int)]
