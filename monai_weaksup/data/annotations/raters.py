"""The label model of a data set whose sources of annotations are raters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from monai_weaksup.data.annotations.read import read_votes
from monai_weaksup.data.cases import Case
from monai_weaksup.data.label_model import LabelModel
from monai_weaksup.io import Grid, read_grid
from monai_weaksup.plan import UNLABELLED, LabelSpace


@dataclass(frozen=True)
class Raters:
    """The sources of a dataset file with `fusion: label_model`, and what was learnt about them.

    Attributes:
        names: Each source's path, as the dataset file spells it.
        classes: What the values in their files mean.
        model: Their skill, in the order of `names`.
    """

    names: tuple[str, ...]
    classes: LabelSpace
    model: LabelModel

    def fuse(self, case: Case, grid: Grid) -> np.ndarray:
        """Return each voxel's likeliest channel on any grid, and `UNLABELLED` where nobody voted."""
        soft = self.model.fuse(read_votes(case, self.classes, grid, self.names), spacing=grid.spacing)
        return np.where(soft.any(0), LabelSpace.most_likely(soft, axis=0), UNLABELLED).astype(np.int16)


def learn_raters(cases: Sequence[Case], classes: LabelSpace) -> Raters | None:
    """Fit the label model to all cases that have raters, if any do.

    The last result is kept until a file changes, since a training asks for it several times.

    Raises:
        InputError: A file is unusable.
    """
    rated = tuple(case for case in cases if case.raters)
    return _learn(rated, classes, tuple(case.stamps for case in rated)) if rated else None


@lru_cache(maxsize=1)
def _learn(cases: tuple[Case, ...], classes: LabelSpace, stamps: object) -> Raters:
    names = tuple(sorted({name for case in cases for name in case.raters}))
    votes = (read_votes(case, classes, read_grid(case.image), names) for case in cases)
    return Raters(names, classes, LabelModel.fit(votes, classes=len(classes)))
