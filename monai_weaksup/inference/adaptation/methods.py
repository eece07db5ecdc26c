"""The methods. Each offers variants to a `Trial`, which keeps the last that its guard accepts."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from monai_weaksup.inference.adaptation.descent import descend, with_statistics
from monai_weaksup.inference.adaptation.layers import stored_statistics
from monai_weaksup.inference.adaptation.trial import Trial, Variant
from monai_weaksup.losses import (
    BalancedEntropyLoss,
    ClassRatioLoss,
    ConstraintLoss,
    EntropyLoss,
    Objective,
    Term,
)

_LEAST_GAIN = 0.03  # The share of the missing consensus that a correction must make up.


def norm(trial: Trial) -> None:
    """Normalise by the scans' own statistics."""
    if not trial.is_settled and stored_statistics(trial.best.variant.network):
        trial.offer(trial.assess(with_statistics(trial, trial.best.variant, 1.0)))


def tent(trial: Trial) -> None:
    """Minimise entropy (Wang et al. 2021)."""
    _minimise(trial, "entropy minimisation", {"entropy": EntropyLoss()})


def adami(trial: Trial) -> None:
    """Minimise entropy under a prior on the classes' shares (Bateson et al. 2022)."""
    _minimise(trial, "entropy minimisation with a volume prior", _adami_terms())


def shape(trial: Trial) -> None:
    """Do as `adami`, and also bound the classes' moments (Bateson et al. 2022)."""
    terms = _adami_terms() | {"moments": ConstraintLoss()}
    _minimise(trial, "entropy minimisation with shape priors", terms, {"moments": 0.1})


def lame(trial: Trial) -> None:
    """Smooth each prediction along its image. A guard then judges every scan anew, so none is tried here."""
    trial.add_untried("lame")


def auto(trial: Trial) -> None:
    """Keep each correction that raises the views' consensus, and average over views."""
    if trial.expected.quantiles is not None:
        _keep_if_better(trial, trial.best.variant.adding("contrast"))
    _keep_if_better(trial, trial.best.variant.adding("noise"))
    if stored_statistics(trial.best.variant.network):
        _keep_if_better(trial, with_statistics(trial, trial.best.variant, 0.7))
    if trial.best is not trial.first or not trial.is_settled:
        trial.add_untried("views")


METHODS: dict[str, Callable[[Trial], None]] = {m.__name__: m for m in (auto, norm, tent, adami, shape, lame)}


def _keep_if_better(trial: Trial, variant: Variant) -> None:
    candidate = trial.assess(variant)
    if 1 - trial.consensus(candidate) < (1 - _LEAST_GAIN) * (1 - trial.consensus(trial.best)):
        trial.offer(candidate)


def _adami_terms() -> dict[str, Term]:
    return {"entropy": BalancedEntropyLoss(), "ratio": ClassRatioLoss()}


def _minimise(
    trial: Trial, name: str, terms: Mapping[str, Term], weights: Mapping[str, float] | None = None
) -> None:
    if not trial.is_settled:
        norm(trial)
        descend(trial, Objective(terms, weights), name=name, rate=1e-3, rounds=2, steps=4)
