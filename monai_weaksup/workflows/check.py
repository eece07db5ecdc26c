"""Auditing a data set, alone or before a training."""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from monai_weaksup.data import Capacity, Case, DatasetSpec, load_dataset, make_plan
from monai_weaksup.data.audit.dataset import Audit, audit_dataset, readable_part
from monai_weaksup.data.audit.measurements import Content
from monai_weaksup.data.dataset.load import FILE_NAMES
from monai_weaksup.data.draft.questions import Ask
from monai_weaksup.data.draft.writing import write_draft
from monai_weaksup.data.planning.rules import DEFAULT_MINUTES
from monai_weaksup.errors import InputError
from monai_weaksup.io.receipts import Output
from monai_weaksup.ops.devices import choose_device
from monai_weaksup.plan import Plan
from monai_weaksup.reports.pages import read_page, write_page
from monai_weaksup.reports.pictures import Picture, take_picture
from monai_weaksup.reports.views import choose_views
from monai_weaksup.workflows.progress import Progress, silent

REPORT = "check.html"
DRAFT = "dataset.yaml"

_SLICES_SHOWN = 3
_SHARE_OF_BUDGET = 0.035


@dataclass(frozen=True)
class Check:
    """What `check` found.

    Attributes:
        audit: The findings, and the plan. `audit.at("error")` lists what would stop a training.
        report: The HTML page.
        dataset: The dataset file that was checked, which may have just been drafted.
    """

    audit: Audit
    report: Path
    dataset: Path


def check(
    dataset: Path | str,
    *,
    out: Path | str = "weaksup_check",
    device: str | torch.device | None = None,
    overwrite: bool = False,
    ask: Ask | None = None,
    progress: Progress = silent,
) -> Check:
    """Find everything that is wrong with a data set, and write a page with a picture of every case.

    Args:
        dataset: A dataset file. Or a folder of scans and annotations, for which one is drafted.
        out: The folder for `check.html`, and for the drafted `dataset.yaml`.
        device: Where training would run, which shapes the plan. None prefers a GPU.
        overwrite: Replace an unedited draft, or the page of another data set. That of the same one is always
            renewed.
        ask: Answers what a draft needs to know and the files cannot tell. Without it the draft's
            comments hold the questions.
        progress: Told of each case.

    Raises:
        InputError: The dataset file is invalid or has open questions, or an output exists. What is wrong
            with the scans and annotations is in the result instead.
    """
    device, source, report = choose_device(device), Path(dataset), Path(out) / REPORT
    if source.is_dir() and not any((source / name).is_file() for name in FILE_NAMES):
        folder, source = source, Path(out) / DRAFT
        with Output(source, "check").require_replaceable(overwrite).writing_in_place():
            write_draft(folder, source, ask)
    errors: list[str] = []
    spec = load_dataset(source, on_unpaired=errors.append)
    read_page(report, subject=str(spec.path.resolve()), overwrite=overwrite)
    plan = plan_despite_errors(spec, errors, device=device, capacity=Capacity.of(device, DEFAULT_MINUTES))
    note = f"What training would choose for {DEFAULT_MINUTES} minutes on this {device.type.upper()}."
    audit = _audit(spec, plan, errors, report, note, progress, slices=_SLICES_SHOWN)
    return Check(audit, report, spec.path)


def plan_despite_errors(dataset: DatasetSpec, errors: list[str], **options: Any) -> Plan | None:
    """Call `make_plan`. If it fails, add why to `errors`, and plan for the cases that can be read.

    The audit can then still find every other error, such as strokes that would not survive resampling.
    """
    try:
        return make_plan(dataset, **options)
    except InputError as error:
        errors.insert(0, str(error))
    try:
        return make_plan(readable_part(dataset), **options)
    except InputError:
        return None


def check_before_training(
    dataset: DatasetSpec,
    plan: Plan | None,
    errors: Sequence[str],
    folder: Path,
    minutes: float | None,
    progress: Progress,
) -> Audit:
    """Check as many cases as a small share of `minutes` allows, write the page to `folder`, and warn."""
    seconds = math.inf if minutes is None else _SHARE_OF_BUDGET * 60 * minutes
    note = "What this training chose."
    audit = _audit(dataset, plan, errors, folder / REPORT, note, progress, slices=1, seconds=seconds)
    if found := audit.at("warning"):
        more = f" {len(found) - 1} more are in" if found[1:] else " See"
        warnings.warn(f"{found[0]}{more} {folder / REPORT}.", stacklevel=3)
    return audit


def _audit(
    dataset: DatasetSpec,
    plan: Plan | None,
    errors: Sequence[str],
    report: Path,
    plan_note: str,
    progress: Progress,
    *,
    slices: int,
    seconds: float = math.inf,
) -> Audit:
    pictures: dict[Case, list[Picture]] = {}
    done, total = itertools.count(1), len(dataset.cases) + len(dataset.validation)

    def draw(case: Case, content: Content | None) -> None:
        if content:
            views = choose_views(content.labels, content.boxes, count=slices)
            pictures[case] = [take_picture(view, *content) for view in views]
        progress("Checking", next(done), total)

    audit = audit_dataset(dataset, plan, errors=errors, seconds=seconds, on_case=draw)
    progress("Checking", total, total)
    write_page(
        report,
        "check.html",
        subject=str(dataset.path.resolve()),
        class_names=dataset.classes.names,
        audit=audit,
        pictures=pictures,
        plan_note=plan_note,
    )
    return audit
