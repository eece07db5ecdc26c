"""Auditing a whole data set, so that all of its problems are known at once."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from monai_weaksup.data.annotations.coverage import missing_supervision
from monai_weaksup.data.annotations.missing_classes import decide_missing
from monai_weaksup.data.audit.case import CaseAudit, audit_case
from monai_weaksup.data.audit.findings import Finding, Level, merge_findings
from monai_weaksup.data.audit.measurements import Content
from monai_weaksup.data.audit.outliers import find_outliers
from monai_weaksup.data.cases import Case
from monai_weaksup.data.dataset.load import DatasetSpec
from monai_weaksup.data.dataset.patients import describe_patients
from monai_weaksup.data.planning.unannotated import unannotated_cases
from monai_weaksup.errors import InputError, plural
from monai_weaksup.ops.jit import run_tasks
from monai_weaksup.plan import Plan


@dataclass(frozen=True)
class Audit:
    """Everything that was found in a data set.

    Attributes:
        cases: The training cases, then the validation cases, each with its own findings.
        general: The findings that concern no one case.
        plan: What training would do, going by the cases that can be read. None if there are none.
        decisions: The notes among `general` that say how the data set was understood.
    """

    cases: Sequence[CaseAudit]
    general: Sequence[Finding]
    plan: Plan | None
    decisions: Sequence[Finding] = ()

    def at(self, level: Level) -> list[Finding]:
        """Return all findings of one level."""
        findings = [*self.general, *(finding for entry in self.cases for finding in entry.findings)]
        return merge_findings(finding for finding in findings if finding.level == level)

    @property
    def summary(self) -> str:
        """One sentence that counts the cases and findings."""
        validation = sum(entry.is_validation for entry in self.cases)
        training = sum(entry.case.is_supervised and not entry.is_validation for entry in self.cases)
        errors, warnings = plural(len(self.at("error")), "error"), plural(len(self.at("warning")), "warning")
        return f"{errors} and {warnings} in {training} training and {validation} validation cases."

    def median_share(self, channel: int) -> float:
        """Return the share of voxels that is annotated as `channel`, among the cases that have any."""
        shares = [entry.facts.shares[channel] for entry in self.cases if entry.facts]
        return float(np.median([share for share in shares if share] or 0))

    def bounded_cases(self, channel: int) -> int:
        """Count the cases in which a prior or a descriptor bounds `channel`."""
        return sum(any(bound.channel == channel for bound in entry.case.bounds) for entry in self.cases)

    def require_plan(self) -> Plan:
        """Return the plan, or raise an `InputError` that lists every error."""
        errors = [str(error) for error in self.at("error")]
        if len(errors) > 1:
            raise InputError("\n- ".join([f"The data set has {len(errors)} errors:", *errors]))
        if errors or self.plan is None:
            raise InputError(*errors)
        return self.plan


def audit_dataset(
    dataset: DatasetSpec,
    plan: Plan | None,
    *,
    errors: Sequence[str] = (),
    seconds: float = math.inf,
    on_case: Callable[[Case, Content | None], object] = lambda case, content: None,
) -> Audit:
    """Read every case as training will, several at a time, and compare the cases with each other.

    Args:
        dataset: The data set.
        plan: What training would do. Without one, the cases are checked on their own grids only.
        errors: What was found wrong while loading it and making its plan.
        seconds: Cases that are not begun within this time are skipped, and a note says so. The limit
            falls away at the first error, since there will be no training to save the time for.
        on_case: Called with each case that was read and, unless that failed, its content. It may be
            called from several threads at once.
    """
    general = [Finding("error", message) for message in errors]
    entries = [CaseAudit(case) for case in dataset.cases]
    entries += [CaseAudit(case, is_validation=True) for case in dataset.validation]
    deadline, pending = time.monotonic() + seconds, set(range(len(entries)))

    def read(index: int) -> None:
        if time.monotonic() < deadline:
            entry, content = audit_case(entries[index].case, dataset.classes, plan)
            entries[index] = replace(entry, is_validation=entries[index].is_validation)
            pending.remove(index)
            on_case(entry.case, content)

    # Validation cases come first, since nothing else would read them before the training is over.
    run_tasks(read, sorted(pending, key=lambda index: not entries[index].is_validation))
    if general or any(map(_has_error, entries)):
        deadline = math.inf
        run_tasks(read, sorted(pending))
    if pending:
        skipped = f"To save time, {len(pending)} of {len(entries)} cases were not checked before training."
        general.append(Finding("note", f"{skipped} `weaksup check` reads them all."))
    general += [*_unsupervised_classes(dataset, entries), *_shared_patients(dataset)]
    unannotated: set[Case] = set()
    try:
        unannotated.update(unannotated_cases(dataset, plan) if plan else ())
    except InputError as error:
        general.append(Finding("error", str(error)))
    decisions = list(_decisions(dataset))
    return Audit(_compare(entries, dataset, plan, unannotated), [*general, *decisions], plan, decisions)


def _has_error(entry: CaseAudit) -> bool:
    return any(finding.level == "error" for finding in entry.findings)


def readable_part(dataset: DatasetSpec) -> DatasetSpec:
    """Return a data set without the training cases that have an error of their own."""
    cases = (case for case in dataset.cases if not _has_error(audit_case(case, dataset.classes, None)[0]))
    return replace(dataset, cases=tuple(cases))


def _unsupervised_classes(dataset: DatasetSpec, entries: Sequence[CaseAudit]) -> Iterator[Finding]:
    training = [entry for entry in entries if entry.case.is_supervised and not entry.is_validation]
    facts = [entry.facts for entry in training if entry.facts]
    if facts and len(facts) == len(training):  # A case that was not read may hold what the others lack.
        marked, boxed = np.array([(case.voxels > 0, case.boxes > 0) for case in facts]).swapaxes(0, 1)
        for message in missing_supervision(dataset.classes, [e.case for e in training], marked, boxed):
            yield Finding("error", f"{dataset.path}: {message}")


def _decisions(dataset: DatasetSpec) -> Iterator[Finding]:
    for decision in decide_missing(dataset.cases, dataset.classes):
        names = tuple(case.name for case in decision.cases)
        yield Finding("note", decision.describe(dataset.classes), names)
    if grouping := describe_patients([*dataset.cases, *dataset.validation]):
        yield Finding("note", grouping)


def _shared_patients(dataset: DatasetSpec) -> Iterator[Finding]:
    trained = {case.patient: case for case in dataset.cases if case.is_supervised}
    for case in dataset.validation:
        if other := trained.get(case.patient):
            shared = f"{case.image} is for validation, but {other.image} of the same patient is for training."
            yield Finding(
                "error", f"{shared} Keep each patient on one side, or say who is who under 'patients'."
            )


def _compare(
    entries: Sequence[CaseAudit], dataset: DatasetSpec, plan: Plan | None, unannotated: Container[Case]
) -> list[CaseAudit]:
    """Add to each case's findings how it differs from the others, or which of them it repeats."""
    read = [(index, entry.facts) for index, entry in enumerate(entries) if entry.facts]
    remarks = defaultdict(list)
    is_ct = plan is not None and plan.preprocessing.channels[0].modality == "ct"
    for row, level, message in find_outliers([facts for _, facts in read], dataset.classes.names, is_ct):
        remarks[read[row][0]].append((level, message))
    held = {facts.digest: entries[index].case for index, facts in read if entries[index].is_validation}
    originals: dict[bytes, CaseAudit] = {}
    for index, facts in read:
        entry = entries[index]
        if not entry.case.is_supervised:
            use = "only its image is trained on" if entry.case in unannotated else "it is not trained on"
            remarks[index].append(("note", f"It has no annotation, so {use}."))
        if entry.case in unannotated and facts.digest in held:
            copy = f"Its scan is a copy of that of {held[facts.digest].name}, which is for validation."
            remarks[index].append(("warning", f"{copy} Remove it, or the scores may be too good."))
        if not entry.case.is_supervised or (first := originals.setdefault(facts.digest, entry)) is entry:
            continue
        if entry.is_validation == first.is_validation:
            remarks[index].append(("warning", f"Its scan is a copy of that of {first.case.name}."))
        else:
            copy = f"{entry.case.image} is for validation, but its copy {first.case.image} is for training."
            remarks[index].append(("error", f"{copy} Remove one."))
    return [
        replace(e, findings=(*e.findings, *(Finding(*remark, (e.case.name,)) for remark in remarks[index])))
        for index, e in enumerate(entries)
    ]
