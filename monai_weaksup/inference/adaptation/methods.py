"""The methods. Each offers variants to a `Trial`, which keeps the last that its guard accepts."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from torch import nn

from monai_weaksup.inference.adaptation.auto import auto
from monai_weaksup.inference.adaptation.descent import descend, with_statistics
from monai_weaksup.inference.adaptation.layers import stored_statistics
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.trial import Trial
from monai_weaksup.losses import (
    BalancedEntropyLoss,
    ClassRatioLoss,
    ConstraintLoss,
    Context,
    EntropyLoss,
    Objective,
    Term,
)


def norm(trial: Trial) -> None:
    """Normalise by the scans' own statistics."""
    if not trial.is_settled and stored_statistics(trial.best.variant.network):
        trial.offer(trial.assess(with_statistics(trial, trial.best.variant, 1.0)), trial.guards())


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


METHODS: dict[str, Callable[[Trial], None]] = {m.__name__: m for m in (auto, norm, tent, adami, shape, lame)}


def _adami_terms() -> dict[str, Term]:
    return {"entropy": BalancedEntropyLoss(), "ratio": ClassRatioLoss()}


def _minimise(
    trial: Trial, name: str, terms: Mapping[str, Term], weights: Mapping[str, float] | None = None
) -> None:
    def run(index: int, scan: Scan, network: nn.Module, step: int) -> Context:
        logits = scan.logits(network).contiguous()
        bounds = {name: value.to(logits) for name, value in trial.expected.bounds(len(logits)).items()}
        whole = nn.functional.pad(trial.foci[index].whole.view(len(logits), -1), (1, 0))
        return Context(logits, spacing=scan.spacing, bounds=bounds, whole=whole.to(logits.device))

    if not trial.is_settled:
        norm(trial)
        descend(trial, Objective(terms, weights), name=name, rate=1e-3, rounds=2, steps=4, run=run)
