"""From the unadapted prediction of whole scans, through a trial on their foci, to the final prediction."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from torch import Tensor

from monai_weaksup.inference.adaptation.corrections import CORRECTIONS, correct_input
from monai_weaksup.inference.adaptation.expectations import Expectations
from monai_weaksup.inference.adaptation.guard import Guard
from monai_weaksup.inference.adaptation.lame import apply_lame
from monai_weaksup.inference.adaptation.methods import METHODS
from monai_weaksup.inference.adaptation.opinion import Labels, Opinion
from monai_weaksup.inference.adaptation.record import Adaptation
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.trial import Focus, Trial, Variant

_VIEWS = 6
_NOTHING_FOUND = "the model finds no structure, and adaptation may not invent one"


class Subject:
    """A whole scan, and a variant's prediction of it.

    Args:
        scan: The scan.
        variant: The network and its corrections.
        expect: Returns the expectations for a number of foreground classes.
        quantiles: Those of the training scans' intensities.

    Attributes:
        logits: The prediction.
        guard: Judges other predictions against it.
    """

    def __init__(
        self, scan: Scan, variant: Variant, expect: Callable[[int], Expectations], quantiles: Tensor | None
    ) -> None:
        self.scan, self.variant, self._expect, self._quantiles = scan, variant, expect, quantiles
        seen = correct_input(scan, variant.corrections, quantiles)
        self.logits = seen.logits(variant.network)
        labels = Labels.of(self.logits)
        self.guard = Guard(expect(len(labels.indices) * (labels.classes - 1)), scan.voxel_ml, labels)
        if "views" in variant.corrections and not self.is_empty:
            self._average_views(seen)
        if "lame" in variant.corrections and not self.is_empty:
            apply_lame(seen, self.logits, self.guard)

    @property
    def is_empty(self) -> bool:
        """Whether the prediction has at most traces of any class."""
        return not self.guard.is_found.any()

    def under(self, variant: Variant, absent: Tensor | None) -> Subject:
        """Return the same scan as another variant predicts it, with the `absent` classes ruled out."""
        return Subject(replace(self.scan, absent=absent), variant, self._expect, self._quantiles)

    def _average_views(self, seen: Scan) -> None:
        focus = Focus.of(seen, self.guard)
        if not focus.whole.equal(self.guard.is_found):  # It would leave a seam in a structure.
            return
        opinion = Opinion.of(focus.scan, self.variant.network, views=_VIEWS)
        guard = replace(self.guard.within(focus.box), stability=opinion.stability)
        if guard.objection(Labels.of(opinion.logits)) is None:
            self.logits[(..., *focus.box)] = opinion.logits.to(self.logits.device)
            self.guard = replace(self.guard, labels=Labels.of(self.logits))


def adapt_to_scan(subject: Subject, method: str) -> tuple[Tensor, Adaptation]:
    """Return the adapted logits of one scan, or its unadapted ones, and the record of which and why."""
    if subject.is_empty:
        return subject.logits, Adaptation(method, (), _NOTHING_FOUND)
    if method == "lame":
        objection = apply_lame(subject.scan, subject.logits, subject.guard)
        changes = () if objection else (CORRECTIONS["lame"],)
        return subject.logits, Adaptation(method, changes, objection or "every class changed only a little")

    focus = Focus.of(subject.scan, subject.guard)
    trial = Trial([focus], subject.variant, subject.guard.expected)
    METHODS[method](trial)
    if trial.best is trial.first:
        return subject.logits, _record(trial, method)
    adapted = subject.under(trial.best.variant, focus.scan.absent)
    guard = replace(subject.guard, stability=trial.first.opinions[0].stability)
    if objection := guard.objection(adapted.guard.labels, trial.best.opinions[0].stability):
        return subject.logits, Adaptation(method, (), objection)
    return adapted.logits, _record(trial, method)


def adapt_to_site(subjects: Iterable[Subject], start: Variant, method: str) -> tuple[Variant, Adaptation]:
    """Return one variant for all the scans, which may be `start`, and the record of what it is and why."""
    foci = []
    for subject in subjects:
        expected = subject.guard.expected
        if not subject.is_empty:
            foci.append(Focus.of(subject.scan, subject.guard))
    if not foci:
        return start, Adaptation(method, (), _NOTHING_FOUND)
    trial = Trial(foci, start, expected, keep_structure=True)
    METHODS[method](trial)
    return trial.best.variant, _record(trial, method)


def _record(trial: Trial, method: str) -> Adaptation:
    start, best = trial.first.variant, trial.best.variant
    added = {
        name: text for name, text in CORRECTIONS.items() if name in best.corrections[len(start.corrections) :]
    }
    views = [added.pop("views")] if "views" in added else []
    changes = (*added.values(), *best.changes, *views)
    before, after = trial.stability(trial.first), trial.stability(trial.best)
    if changes:
        reason = f"the Dice between views of a scan went from {before:.2f} to {after:.2f}"
        reason += f", and more was refused because {trial.objection}" if trial.objection else ""
    elif trial.objection:
        reason = trial.objection
    elif trial.is_settled:
        reason = f"the prediction is about as stable as usual, with a Dice of {before:.2f} between views"
    else:
        reason = f"the Dice between views is only {before:.2f}, but the method found nothing better"
    return Adaptation(method, changes, reason, (before, after))
