"""The page that a training run leaves beside its model."""

from __future__ import annotations

import json
import math
import time
import warnings
from pathlib import Path

import numpy as np
import torch

from monai_weaksup.bundle import Model, run_folder
from monai_weaksup.data import Case, DatasetSpec
from monai_weaksup.data.annotations.missing_classes import undrawn_classes
from monai_weaksup.data.annotations.raters import learn_raters
from monai_weaksup.data.audit.dataset import Audit
from monai_weaksup.data.suspects import FEWEST_CASES
from monai_weaksup.engines.handlers import TermHistory
from monai_weaksup.engines.methods.dividemix import SUSPECTS
from monai_weaksup.errors import InputError, plural
from monai_weaksup.io import atomic_path
from monai_weaksup.io.tables import read_table
from monai_weaksup.plan.schedule import FINDS_SUSPECTS
from monai_weaksup.reports.curves import plot_curve
from monai_weaksup.reports.pages import write_page
from monai_weaksup.workflows.progress import Progress
from monai_weaksup.workflows.validation import Validation, try_case

REPORT = "report.html"
SCORES = "validation.json"
NOTES = "notes.txt"

_MOST_EXAMPLES = 6
_EXAMPLE_SECONDS = 1.0  # No further example is begun after this.


def write_training_report(
    root: Path,
    dataset: DatasetSpec,
    audit: Audit,
    history: TermHistory,
    independence: str,
    *,
    device: torch.device,
    progress: Progress,
) -> None:
    """Predict the validation cases, or else a few training cases, and write the page to the run's folder.

    Args:
        root: The trained bundle.
        dataset: What it was trained on, with the validation cases.
        audit: The check of that data set.
        history: The course of the training.
        independence: What is known of whether the model has seen the validation patients.
        device: Where the network runs.
        progress: Told of each validation case.
    """
    model, folder, scored = Model(root, device=device), run_folder(root), bool(dataset.validation)
    cases = dataset.validation or _examples(dataset)
    undrawn = undrawn_classes(cases, dataset.classes, dataset.cases)
    outcomes, failures, deadline = [], [], time.monotonic() + _EXAMPLE_SECONDS
    for done, case in enumerate(cases, start=1):
        left_out = np.flatnonzero(undrawn[done - 1]).tolist()
        try:
            outcomes.append(try_case(model, case, dataset.classes, scored=scored, undrawn=left_out))
        except InputError as error:  # The model is finished, and one file must not hide that.
            failures.append(str(error))
            warnings.warn(f"The report leaves out {case.name}: {error}", stacklevel=2)
        if scored:
            progress("Validating", done, len(cases))
        elif time.monotonic() > deadline:
            break

    validation = Validation(outcomes, dataset.classes.names, independence)
    (folder / SCORES).unlink(missing_ok=True)  # It would be an earlier model's.
    if FINDS_SUSPECTS.isdisjoint(model.plan.schedule.methods):
        (folder / SUSPECTS).unlink(missing_ok=True)  # So would this.
    if scored:
        with atomic_path(folder / SCORES) as temporary:
            temporary.write_text(json.dumps(validation.to_json(), indent=2) + "\n", "utf-8")
    notes = [decision.message for decision in audit.decisions]
    for name, count in zip(dataset.classes.names, undrawn.sum(axis=0), strict=True):
        if scored and count:
            notes.append(f"'{name}' is not scored in {count} of the validation cases, where it is not drawn.")
    with atomic_path(folder / NOTES) as temporary:
        temporary.write_text("".join(f"{note}\n" for note in notes), "utf-8")
    write_page(
        folder / REPORT,
        "training.html",
        subject=str(root),
        class_names=dataset.classes.names,
        dataset=dataset,
        plan=model.plan,
        audit=audit,
        training_seconds=history.seconds,
        curves=[plot_curve(name, values) for name, values in history.curves.items()],
        validation=validation,
        notes=notes,
        failures=failures,
        suspects=_read_suspects(folder),
        suspects_file=SUSPECTS,
        fewest_cases=FEWEST_CASES,
        raters=learn_raters(dataset.cases, dataset.classes),
    )


def find_report(root: Path) -> tuple[Path, list[str]]:
    """Return the page of a bundle's training, and sentences on its data, validation and suspects."""
    folder = run_folder(root)
    scores = json.loads((folder / SCORES).read_bytes())["summary"] if (folder / SCORES).exists() else []
    if count := len({row["case"] for row in _read_suspects(folder) or ()}):
        scores.append(f"The annotations of {plural(count, 'case')} may be wrong. The report lists them.")
    return folder / REPORT, [*(folder / NOTES).read_text("utf-8").splitlines(), *scores]


def _read_suspects(folder: Path) -> list[dict[str, str]] | None:
    """Return the rows of the list of suspect annotations, or None if the training made no such list."""
    table = read_table(folder / SUSPECTS)
    return [dict(zip(table[0], line, strict=False)) for line in table[1:]] if table else None


def _examples(dataset: DatasetSpec) -> list[Case]:
    """Return a few annotated cases from all over the data set."""
    annotated = [case for case in dataset.cases if case.is_supervised]
    return annotated[:: math.ceil(len(annotated) / _MOST_EXAMPLES)]
