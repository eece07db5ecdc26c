"""Cases as the network sees them, prepared once and kept on disk."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np

from monai_weaksup.data.annotations.components import count_pieces
from monai_weaksup.data.annotations.coverage import learn_bounds
from monai_weaksup.data.annotations.missing_classes import undrawn_classes
from monai_weaksup.data.annotations.raters import Raters, learn_raters
from monai_weaksup.data.annotations.read import read_case_image
from monai_weaksup.data.annotations.supervision import read_supervision
from monai_weaksup.data.cases import Bound, Case, PreparedCase
from monai_weaksup.data.preprocessing.prepare import prepare_image
from monai_weaksup.data.propagation.propagate import propagate_supervision
from monai_weaksup.data.sampling.patches import choose_anchors
from monai_weaksup.io import atomic_path
from monai_weaksup.io.receipts import fingerprint
from monai_weaksup.ops.jit import run_tasks
from monai_weaksup.plan import UNLABELLED, LabelSpace, Plan

_BOX = [("channel", "i8"), ("affine", "f8", (4, 4))]
_BOUND = list(zip(Bound._fields, ("U16", "i8", "i8", "f8", "f8"), strict=True))
_CASES_IN_MEMORY = 2**28  # Bytes. Smaller data sets skip the cost of opening files at each step.


class CaseStore(Sequence[PreparedCase]):
    """Prepared cases, mapped from files so that a data set may be larger than memory.

    Args:
        cases: The cases to prepare.
        classes: What the values in their annotations mean.
        plan: How to prepare them.
        folder: Holds the files. They are reused until a source file or the plan's preparation changes.
    """

    def __init__(self, cases: Sequence[Case], classes: LabelSpace, plan: Plan, folder: Path | str) -> None:
        self.cases, self.classes, self.plan = list(cases), classes, plan
        self._folder = Path(folder)
        self._loaded: list[PreparedCase] = []

    @cached_property
    def learnt(self) -> list[Bound]:
        """The volumes that the full masks suggest for the other cases."""
        return learn_bounds(self.cases, self.classes)

    @cached_property
    def undrawn(self) -> np.ndarray:
        """Whether each class is in each case's scan but not in its annotation, `(cases, channels)`."""
        return undrawn_classes(self.cases, self.classes)

    @cached_property
    def folders(self) -> list[Path]:
        """Where each case is kept. The name changes with anything that shapes the case."""
        rated = fingerprint([(case, case.stamps) for case in self.cases if case.raters])
        preprocessing = json.dumps(asdict(self.plan.preprocessing))  # A stored plan has lists for tuples.
        shared = (self.classes, preprocessing, self.learnt, rated)
        cases = zip(self.cases, self.undrawn.tolist(), strict=True)
        return [self._folder / fingerprint(case, case.stamps, undrawn, shared) for case, undrawn in cases]

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> PreparedCase:  # type: ignore[override]
        return self._loaded[index] if self._loaded else self._load(index, mmap_mode="r")

    def __getstate__(self) -> dict[str, object]:
        """Let a spawned data-loader worker map the files, instead of sending it a copy of the arrays."""
        return self.__dict__ | {"_loaded": []}

    def prepare(self, on_case: Callable[[], object] = lambda: None) -> None:
        """Prepare the cases that are not on disk yet, several at a time, calling `on_case` after each.

        Raises:
            InputError: A file is unusable.
        """
        is_complete = all(folder.exists() for folder in self.folders)
        raters = None if is_complete else learn_raters(self.cases, self.classes)

        def prepare_one(index: int) -> None:
            if not self.folders[index].exists():
                case = prepare_case(
                    self.cases[index], self.classes, self.plan, self.learnt, raters, self.undrawn[index]
                )
                with atomic_path(self.folders[index]) as folder:
                    folder.mkdir()
                    for name, array in case._asdict().items():
                        np.save(folder / name, array)
            on_case()

        run_tasks(prepare_one, range(len(self)))
        if sum(file.stat().st_size for f in self.folders for file in f.iterdir()) < _CASES_IN_MEMORY:
            self._loaded = [self._load(index, mmap_mode=None) for index in range(len(self))]

    def _load(self, index: int, mmap_mode: str | None) -> PreparedCase:
        files = (self.folders[index] / f"{name}.npy" for name in PreparedCase._fields)
        arrays = [np.asarray(np.load(file, mmap_mode=mmap_mode)) for file in files]  # type: ignore[arg-type]
        for array in arrays:
            array.flags.writeable = False  # Mapped or not, so that Numba compiles for one type.
        return PreparedCase(*arrays)


def prepare_case(
    case: Case,
    classes: LabelSpace,
    plan: Plan,
    learnt: Sequence[Bound] = (),
    raters: Raters | None = None,
    undrawn: np.ndarray | None = None,
) -> PreparedCase:
    """Read a case onto the network's grid, and propagate its labels unless it has a full mask.

    `read_supervision` takes `learnt` and `raters`, and `undrawn` is the case's row of `undrawn_classes`.
    """
    image, layout = prepare_image(read_case_image(case), plan, case.image)
    supervision = read_supervision(case, classes, layout.grid, learnt, raters)
    annotation = dense = cores = anchored = supervision.annotation
    propagated, known, trust = np.empty((0, 0, 0), np.int16), np.ones(len(classes), bool), 1.0
    if not case.is_supervised:
        propagated = annotation
    elif annotation.min() == UNLABELLED:
        propagated, dense, cores, known, trust = propagate_supervision(image.numpy(), supervision)
        # Patches are centred on strokes, and on the propagated labels of classes that have none to spread.
        from_shapes = np.flatnonzero(known & ~supervision.has_spreading_strokes)
        anchored = np.where(np.isin(propagated, from_shapes), propagated, annotation)
    elif undrawn is not None:
        known = ~undrawn
    return PreparedCase(
        image=image.numpy(),
        annotation=annotation,
        propagated=propagated,
        anchors=choose_anchors(anchored),
        pieces=count_pieces(dense, cores, len(classes)),
        affine=layout.grid.affine,
        marked=supervision.marked,
        known=known,
        trust=np.array([trust], np.float32),
        boxes=np.array([tuple(box) for box in supervision.boxes], _BOX),
        bounds=np.array([tuple(bound) for bound in supervision.bounds], _BOUND),
    )
