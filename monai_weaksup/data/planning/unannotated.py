"""Which scans without an annotation a run learns from."""

from __future__ import annotations

import math

import numpy as np

from monai_weaksup.data.cases import Case
from monai_weaksup.data.dataset.load import DatasetSpec
from monai_weaksup.data.planning.settings import PLANNING
from monai_weaksup.io import read_grid
from monai_weaksup.plan import Plan


def usable_cases(dataset: DatasetSpec) -> list[Case]:
    """Return the cases, without the unannotated scans of the patients who are kept for validation."""
    held = {case.patient for case in dataset.validation}
    return [case for case in dataset.cases if case.is_supervised or case.patient not in held]


def unannotated_cases(dataset: DatasetSpec, plan: Plan) -> list[Case]:
    """Return the cases without supervision that the plan's methods use: as many as it can afford.

    The patients who are kept for validation are never among them.
    """
    is_declined = dataset.methods.unannotated == dataset.methods.pretraining == "none"
    if is_declined or not plan.schedule.needs_unannotated:
        return []
    cases = [case for case in usable_cases(dataset) if not case.is_supervised]
    fewest = PLANNING.unannotated_cases
    if len(cases) <= fewest:
        return cases
    typical = np.mean([math.prod(read_grid(case.image).shape) for case in _spread(cases, fewest)])
    voxels = min(
        PLANNING.unannotated_patches * math.prod(plan.schedule.patch_size), PLANNING.unannotated_voxels
    )
    return _spread(cases, int(np.clip(voxels / typical, fewest, len(cases))))


def _spread(cases: list[Case], count: int) -> list[Case]:
    return [cases[index] for index in np.linspace(0, len(cases) - 1, count).round().astype(int)]
