"""The default method: search for what undoes the shift, and take gradient steps only as a last resort."""

from __future__ import annotations

from collections.abc import Iterable

from torch import nn

from monai_weaksup.inference.adaptation.corrections import GAMMAS, TURNS
from monai_weaksup.inference.adaptation.descent import descend, with_statistics
from monai_weaksup.inference.adaptation.layers import stored_statistics
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.trial import Trial, Variant
from monai_weaksup.inference.adaptation.views import View
from monai_weaksup.losses import Context, Objective, PartialCrossEntropyLoss, PartialDiceLoss

_LEAST_GAIN = 0.07  # The share of the missing consensus that a correction must make up.
_SHARE_OF_STATISTICS = 0.7
_FAR_FROM_USUAL = 3.0  # An unrest that few scans of the training site reach.
_LEAST_STABILITY = 0.75  # Below it the views are mostly noise, and so is their mean.
_FIRST_TRAINING_VIEW = 10  # The views that judge the result are not trained on.


def auto(trial: Trial) -> None:
    """Keep each correction that raises the views' consensus, then self-train if need be, and average views.

    A hard case is unstable too, and learning from it does harm. So the last two steps wait for a sign of a
    shift, which is that some correction helped.
    """
    scans = [focus.scan for focus in trial.foci]
    if not trial.is_settled and all(s.slice_axis is not None and 1 not in s.image.shape[2:] for s in scans):
        _try_corrections(trial, ["reversal"])
    if trial.unrest > _FAR_FROM_USUAL and all(scan.can_turn for scan in scans):
        _try_corrections(trial, TURNS)
    # Even on a settled scan, since a wrong contrast moves the boundaries alike in all views.
    _try_corrections(trial, GAMMAS if trial.expected.quantiles is None else ["contrast"])
    if trial.best is trial.first and trial.is_settled:
        return
    is_noisy = _try_corrections(trial, ["noise"]) > 0
    if stored_statistics(trial.best.variant.network):
        _keep_the_best(trial, [with_statistics(trial, trial.best.variant, _SHARE_OF_STATISTICS)])

    is_shifted, is_far = trial.best is not trial.first, trial.unrest > _FAR_FROM_USUAL
    if trial.stability(trial.best) < _LEAST_STABILITY:
        return
    if is_shifted and is_far:
        _self_train(trial)
    if is_shifted or is_noisy or is_far:
        trial.add_untried("views")


def _try_corrections(trial: Trial, names: Iterable[str]) -> float:
    return _keep_the_best(trial, map(trial.best.variant.adding, names))


def _keep_the_best(trial: Trial, variants: Iterable[Variant]) -> float:
    """Offer the best of the variants if it gains enough, and return its gain."""
    candidate = max(map(trial.assess, variants), key=trial.consensus)
    before = trial.consensus(trial.best)
    gain = (trial.consensus(candidate) - before) / max(1 - before, 1e-6)
    if gain > _LEAST_GAIN:
        trial.offer(candidate)
    return gain


def _self_train(trial: Trial) -> None:
    """Train on new views, towards the sharpened mean of the old ones."""
    teachers = trial.best.opinions

    def run(index: int, scan: Scan, network: nn.Module, step: int) -> Context:
        view = View.draw(scan, _FIRST_TRAINING_VIEW + step)
        logits = scan.logits(network, view.apply(scan.image)).contiguous()
        return Context(logits, target=(2 * view.apply(teachers[index].logits)).softmax(1))

    objective = Objective({"cross-entropy": PartialCrossEntropyLoss(), "dice": PartialDiceLoss()})
    descend(trial, objective, name="self-training", rate=1e-2, rounds=2, steps=6, run=run)
