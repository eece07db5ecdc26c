"""From the unadapted prediction of whole scans, through a trial on their foci, to a result and a record."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from monai_weaksup.inference.adaptation.corrections import CORRECTIONS
from monai_weaksup.inference.adaptation.guard import LENIENT, Guard
from monai_weaksup.inference.adaptation.lame import apply_lame
from monai_weaksup.inference.adaptation.methods import METHODS
from monai_weaksup.inference.adaptation.record import Adaptation
from monai_weaksup.inference.adaptation.subject import Subject
from monai_weaksup.inference.adaptation.trial import Focus, Trial, Variant

_NOTHING_FOUND = "the model finds no structure, and adaptation may not invent one"


def adapt_to_scan(subject: Subject, method: str) -> tuple[Tensor, Adaptation]:
    """Return the adapted logits of one scan, or its unadapted ones, and the record of which and why."""
    if subject.is_empty:
        return subject.logits, Adaptation(method, (), _NOTHING_FOUND)
    if method == "lame":  # A trial's views would cost more than the method.
        objection = apply_lame(subject.scan, subject.logits, subject.guard)
        changes = () if objection else (CORRECTIONS["lame"],)
        return subject.logits, Adaptation(method, changes, objection or "every class changed only a little")

    focus = Focus.of(subject.scan, subject.guard)
    trial = Trial([focus], subject.variant, subject.guard.expected)
    METHODS[method](trial)
    if trial.best is trial.first:
        return subject.logits, _record(trial, method, {})
    adapted = subject.under(trial.best.variant, focus.scan.absent)
    if objection := _objection(
        subject, adapted, trial.first.opinions[0].stability, trial.best.opinions[0].stability
    ):
        return subject.logits, Adaptation(method, (), objection)
    return adapted.logits, _naming_missed(_record(trial, method, adapted.refused), subject.guard)


def adapt_to_site(
    subjects: Callable[[], Iterable[Subject]], start: Variant, method: str
) -> tuple[Variant, Adaptation]:
    """Return one variant for all the scans, which may be `start`, and the record of what it is and why.

    `subjects` is called again to check the result, so that only one whole scan is held at a time.
    """
    foci = {}
    for index, subject in enumerate(subjects()):
        expected = subject.guard.expected
        if not subject.is_empty:
            foci[index] = Focus.of(subject.scan, subject.guard)
    if not foci:
        return start, Adaptation(method, (), _NOTHING_FOUND)
    trial = Trial(list(foci.values()), start, expected, keep_structure=True)
    METHODS[method](trial)
    if trial.best is trial.first:
        return start, _record(trial, method, {})
    # The trial saw neither empty scans nor absent classes, but the new bundle will rule nothing out.
    opinions = zip(foci, trial.first.opinions, trial.best.opinions, strict=True)
    stabilities = {index: (first.stability, best.stability) for index, first, best in opinions}
    unstable = torch.zeros(len(expected.names))  # Lets the traces in an empty scan vanish.
    for index, subject in enumerate(subjects()):
        before, after = stabilities.get(index, (unstable, unstable))
        if objection := _objection(subject, subject.under(trial.best.variant, None), before, after):
            return start, Adaptation(method, (), f"in one of the scans {objection}")
    return trial.best.variant, _record(trial, method, {})


def _objection(subject: Subject, adapted: Subject, was_stable: Tensor, is_stable: Tensor) -> str | None:
    """Say what is wrong with all changes together on a whole scan, if anything."""
    guard = replace(subject.guard, stability=was_stable, limits=LENIENT)
    return guard.objection(adapted.guard.labels, is_stable)


def _naming_missed(record: Adaptation, guard: Guard) -> Adaptation:
    """Add the classes that were not found, of which the stability in the record says nothing."""
    missed = [f"'{name}'" for name in itertools.compress(guard.expected.names, ~guard.is_found)]
    if not missed:
        return record
    reason = f"{record.reason}, but the model misses {', '.join(missed)}, which adaptation may not invent"
    return replace(record, reason=reason)


def _record(trial: Trial, method: str, refused: Mapping[str, str]) -> Adaptation:
    best, left_out = trial.best.variant, {*trial.first.variant.corrections, *refused}
    added = {name: CORRECTIONS[name] for name in best.corrections if name not in left_out}
    views = [added.pop("views")] if "views" in added else []
    changes = (*added.values(), *best.changes, *views)
    before, after = trial.stability(trial.first), trial.stability(trial.best)
    objection = trial.objection or next(iter(refused.values()), None)
    if changes:
        measured = f"{after:.2f}" if f"{before:.2f}" == f"{after:.2f}" else f"{after:.2f}, from {before:.2f}"
        reason = (
            f"views of a scan agree with a Dice of {measured}, where {trial.usual_stability:.2f} is usual"
        )
        reason += f", and more was refused because {objection}" if objection else ""
    elif trial.is_settled:
        reason = f"views of a scan agree with a Dice of {before:.2f}, which is about usual"
    else:
        reason = f"views of a scan agree with a Dice of only {before:.2f}, but "
        reason += objection or "the method found nothing better"
    return Adaptation(method, changes, reason, (before, after))
