"""From whole scans' unadapted predictions, through a search on their regions, to a result and a record."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from monai_weaksup.inference.adaptation import published
from monai_weaksup.inference.adaptation.auto import auto
from monai_weaksup.inference.adaptation.corrections import CORRECTIONS
from monai_weaksup.inference.adaptation.guard import Guard
from monai_weaksup.inference.adaptation.prediction import Prediction
from monai_weaksup.inference.adaptation.search import RegionOfInterest, Search, Variant
from monai_weaksup.inference.adaptation.settings import GUARD

METHODS: dict[str, Callable[[Search], None]] = {
    method.__name__: method
    for method in (auto, published.norm, published.tent, published.adami, published.shape, published.lame)
}

_NOTHING_FOUND = "the model finds no structure, and adaptation may not invent one"


@dataclass(frozen=True)
class Adaptation:
    """The outcome of adapting to one scan or one site. Its `str` is one sentence for the user.

    Attributes:
        method: The method that was asked for.
        changes: What was done, as phrases. There are none if the prediction is the unadapted one.
        reason: Why.
        stability: The mean Dice between views, before and after, if views were compared. It is no accuracy.
    """

    method: str
    changes: Sequence[str]
    reason: str
    stability: tuple[float, float] | None = None

    @property
    def is_adapted(self) -> bool:
        """Whether anything was changed."""
        return bool(self.changes)

    def __str__(self) -> str:
        if not self.changes:
            return f"Not adapted ({self.method}): {self.reason}."
        *first, last = self.changes
        done = f"{', '.join(first)} and {last}" if first else last
        return f"Adapted ({self.method}) by {done}: {self.reason}."


def adapt_to_scan(prediction: Prediction, method: str) -> tuple[Tensor, Adaptation]:
    """Return the adapted logits of one scan, or its unadapted ones, and the record of which and why."""
    if prediction.is_empty:
        return prediction.logits, Adaptation(method, (), _NOTHING_FOUND)
    if method == "lame":  # A search's views would cost more than the method.
        objection = published.apply_lame(prediction.scan, prediction.logits, prediction.guard)
        changes = () if objection else (CORRECTIONS["lame"],)
        return prediction.logits, Adaptation(
            method, changes, objection or "every class changed only a little"
        )

    region = RegionOfInterest.of(prediction.scan, prediction.guard)
    search = Search([region], prediction.variant, prediction.guard.expected)
    METHODS[method](search)
    if search.best is search.first:
        return prediction.logits, _record(search, method, {})
    adapted = prediction.under(search.best.variant, region.scan.absent)
    before, after = search.first.ensembles[0].stability, search.best.ensembles[0].stability
    if objection := _objection(prediction, adapted, before, after):
        return prediction.logits, Adaptation(method, (), objection)
    return adapted.logits, _naming_missed(_record(search, method, adapted.refused), prediction.guard)


def adapt_to_site(
    predictions: Callable[[], Iterable[Prediction]], start: Variant, method: str
) -> tuple[Variant, Adaptation]:
    """Return one variant for all the scans, which may be `start`, and the record of what it is and why.

    `predictions` is called again to check the result, so that only one whole scan is held at a time.
    """
    regions = {}
    for index, prediction in enumerate(predictions()):
        expected = prediction.guard.expected
        if not prediction.is_empty:
            regions[index] = RegionOfInterest.of(prediction.scan, prediction.guard)
    if not regions:
        return start, Adaptation(method, (), _NOTHING_FOUND)
    search = Search(list(regions.values()), start, expected, keep_structure=True)
    METHODS[method](search)
    if search.best is search.first:
        return start, _record(search, method, {})
    # The search saw neither empty scans nor absent classes, but the new bundle will rule nothing out.
    ensembles = zip(regions, search.first.ensembles, search.best.ensembles, strict=True)
    stabilities = {index: (first.stability, best.stability) for index, first, best in ensembles}
    unstable = torch.zeros(len(expected.names))  # Lets the traces in an empty scan vanish.
    for index, prediction in enumerate(predictions()):
        before, after = stabilities.get(index, (unstable, unstable))
        if objection := _objection(prediction, prediction.under(search.best.variant, None), before, after):
            return start, Adaptation(method, (), f"in one of the scans {objection}")
    return search.best.variant, _record(search, method, {})


def _objection(
    prediction: Prediction, adapted: Prediction, was_stable: Tensor, is_stable: Tensor
) -> str | None:
    """Say what is wrong with all changes together on a whole scan, if anything."""
    guard = replace(prediction.guard, stability=was_stable, limits=GUARD.lenient)
    return guard.objection(adapted.guard.labels, is_stable)


def _naming_missed(record: Adaptation, guard: Guard) -> Adaptation:
    """Add the classes that were not found, of which the stability in the record says nothing."""
    missed = [f"'{name}'" for name in itertools.compress(guard.expected.names, ~guard.is_found)]
    if not missed:
        return record
    reason = f"{record.reason}, but the model misses {', '.join(missed)}, which adaptation may not invent"
    return replace(record, reason=reason)


def _record(search: Search, method: str, refused: Mapping[str, str]) -> Adaptation:
    best, left_out = search.best.variant, {*search.first.variant.corrections, *refused}
    added = {name: CORRECTIONS[name] for name in best.corrections if name not in left_out}
    views = [added.pop("views")] if "views" in added else []
    changes = (*added.values(), *best.changes, *views)
    before, after = search.stability(search.first), search.stability(search.best)
    objection = search.objection or next(iter(refused.values()), None)
    if changes:
        measured = f"{after:.2f}" if f"{before:.2f}" == f"{after:.2f}" else f"{after:.2f}, from {before:.2f}"
        reason = (
            f"views of a scan agree with a Dice of {measured}, where {search.usual_stability:.2f} is usual"
        )
        reason += f", and more was refused because {objection}" if objection else ""
    elif search.is_stable:
        reason = f"views of a scan agree with a Dice of {before:.2f}, which is about usual"
    else:
        reason = f"views of a scan agree with a Dice of only {before:.2f}, but "
        reason += objection or "the method found nothing better"
    return Adaptation(method, changes, reason, (before, after))
