"""The default method: search for what undoes the shift, and take gradient steps only as a last resort."""

from __future__ import annotations

from collections.abc import Iterable

from torch import nn

from monai_weaksup.inference.adaptation.corrections import GAMMAS, TURNS
from monai_weaksup.inference.adaptation.fine_tuning import descend, stored_statistics, with_statistics
from monai_weaksup.inference.adaptation.scan import Scan, probabilities_of
from monai_weaksup.inference.adaptation.search import Search, Variant
from monai_weaksup.inference.adaptation.settings import SEARCH
from monai_weaksup.inference.adaptation.views import View
from monai_weaksup.losses import Context, Objective, PartialCrossEntropyLoss, PartialDiceLoss

_FIRST_TRAINING_VIEW = 10  # The views that judge the result are not trained on.


def auto(search: Search) -> None:
    """Keep each correction that raises the views' consensus, then self-train if need be, and average views.

    A hard case is unstable too, and learning from it does harm. So the last two steps wait for a sign of a
    shift, which is that some correction helped.
    """
    scans = [region.scan for region in search.regions]
    have_thick_slices = all(scan.thick_axis is not None and 1 not in scan.image.shape[2:] for scan in scans)
    if have_thick_slices and not search.is_stable:
        _try_corrections(search, ["reversal"])
    if search.instability > SEARCH.unstable_from and all(scan.can_turn for scan in scans):
        _try_corrections(search, TURNS)
    # Even on a stable scan, since a wrong contrast moves the boundaries alike in all views.
    _try_corrections(search, GAMMAS if search.best.variant.quantiles is None else ["contrast"])
    if search.best is search.first and search.is_stable:
        return
    is_noisy = _try_corrections(search, ["noise"]) > 0
    if stored_statistics(search.best.variant.network):
        _keep_the_best(search, [with_statistics(search, search.best.variant, SEARCH.share_of_statistics)])

    is_shifted, is_unstable = search.best is not search.first, search.instability > SEARCH.unstable_from
    if search.stability(search.best) < SEARCH.least_stability:
        return
    if is_shifted and is_unstable:
        _self_train(search)
    if is_shifted or is_noisy or is_unstable:
        search.add_untried("views")


def _try_corrections(search: Search, names: Iterable[str]) -> float:
    return _keep_the_best(search, map(search.best.variant.adding, names))


def _keep_the_best(search: Search, variants: Iterable[Variant]) -> float:
    """Offer the best of the variants if it gains enough, and return its gain."""
    candidate = max(map(search.assess, variants), key=search.consensus)
    before = search.consensus(search.best)
    gain = (search.consensus(candidate) - before) / max(1 - before, 1e-6)
    if gain > SEARCH.least_gain:
        search.offer(candidate)
    return gain


def _self_train(search: Search) -> None:
    """Train on new views, towards the sharpened mean of the old ones."""
    teachers = search.best.ensembles

    def run(index: int, scan: Scan, network: nn.Module, step: int) -> Context:
        view = View.draw(scan, _FIRST_TRAINING_VIEW + step)
        logits = scan.logits(network, view.apply(scan.image)).contiguous()
        return Context(logits, target=probabilities_of(2 * view.apply(teachers[index].logits)))

    objective = Objective({"cross-entropy": PartialCrossEntropyLoss(), "dice": PartialDiceLoss()})
    descend(search, objective, name="self-training", rate=1e-2, rounds=2, steps=6, run=run)
