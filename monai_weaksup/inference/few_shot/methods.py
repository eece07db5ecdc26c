"""The few-shot methods. Each turns a `Query` into its logits."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_weaksup.inference.few_shot.look_alikes import LookAlikes
from monai_weaksup.inference.few_shot.query import Query
from monai_weaksup.losses import (
    ClassRatioLoss,
    Context,
    EntropyLoss,
    Objective,
    PartialCrossEntropyLoss,
    Term,
)

_TIM_SCALE = 7.5
_TIM_RATE, _TIM_STEPS = 1e-3, 100  # As far as the published 1,000 steps at 1e-4 can go.


def combined(query: Query, shots: int) -> Tensor:
    """Add RePRI's logits to the mixture's, which knows the background but is timid on a new patient.

    The mixture alone says which classes are there, since RePRI finds any share that it is told to expect.
    """
    logits = _mixture_logits(query)
    query = query.expecting(logits)
    return _refined(query, logits.add_(repri(query, shots)))


def mixture(query: Query, shots: int) -> Tensor:
    """Take the network's own mixture."""
    logits = _mixture_logits(query)
    return _refined(query.expecting(logits), logits)


def prototypes(query: Query, shots: int) -> Tensor:
    """Take the nearest class mean."""
    return query.unit_logits(partial(_nearness, query.class_means, _TIM_SCALE))


def laplacian_shot(query: Query, shots: int) -> Tensor:
    """LaplacianShot (Ziko et al. 2020): `q_i = softmax(-|f_i - w|^2 + sum_j W_ij q_j)`.

    `W` links the similar voxels nearby, in place of the nearest features. The paper's rectification of the
    class means assumes classes of like size, and is left out.
    """
    return query.smooth(query.unit_logits(partial(_nearness, query.class_means, 1)), strength=1)


def tim(query: Query, shots: int) -> Tensor:
    """TIM (Boudiaf et al. 2020): `0.1 CE(support) - H(mean p) + 0.1 mean H(p)`. It favours equal classes."""
    return _maximise_information(query, alpha=1, weight=0.1)


def alpha_tim(query: Query, shots: int) -> Tensor:
    """Alpha-TIM (Veilleux et al. 2021): TIM with Tsallis entropies, which ask less for equal classes."""
    return _maximise_information(query, alpha=min(2 + 1.25 * (shots - 1), 7), weight=1)


def repri(query: Query, shots: int) -> Tensor:
    """RePRI (Boudiaf et al. 2021): `CE(support) + mean H(p) / shots + KL(mean p || pi) / shots`.

    Each foreground class has the logit `20 cos(f, w) - b`, and the background has 0. The paper guesses the
    shares `pi` from the scan. Here the support's volumes bound them, and `b` starts where they hold.
    """
    sizes = query.expected_shares
    means = nn.Parameter(query.class_means[1:])
    scores = 20 * F.normalize(means.detach()) @ query.sample.T
    thresholds = nn.Parameter(scores.quantile(1 - sizes, dim=1).diagonal().clone())

    def head(unit: Tensor) -> Tensor:
        return F.pad(F.linear(unit, 20 * F.normalize(means), -thresholds), (1, 0))

    terms = {"support": PartialCrossEntropyLoss(), "entropy": EntropyLoss(), "shares": ClassRatioLoss()}
    optimizer = torch.optim.SGD([means, thresholds], 0.025)
    for steps, extra in ((10, 0), (40, 1)):
        objective = Objective(terms, {"entropy": 1 / shots, "shares": 1 / shots + extra})
        query.descend(head, optimizer, objective, steps=steps, shares=F.pad(sizes, (1, 0)))
    return query.unit_logits(head)


METHODS: dict[str, Callable[[Query, int], Tensor]] = {
    "combined": combined,
    "mixture": mixture,
    "prototypes": prototypes,
    "laplacianshot": laplacian_shot,
    "tim": tim,
    "alpha-tim": alpha_tim,
    "repri": repri,
}
"""Each method by name. Beside the scan, it is given the number of annotated scans."""


def _mixture_logits(query: Query) -> Tensor:
    return LookAlikes().suppress(query.logits(query.network.classify), query.network)


def _refined(query: Query, logits: Tensor) -> Tensor:
    """Smooth logits at the support's volumes, and match those again, since smoothing shrinks what is thin."""
    return query.match_volumes(query.smooth(query.match_volumes(logits), strength=10))


def _nearness(means: Tensor, scale: float, unit: Tensor) -> Tensor:
    """Return `-scale |f - w|^2`, without the part that all classes share."""
    return scale * F.linear(unit, 2 * means, -means.square().sum(1))


def _maximise_information(query: Query, *, alpha: float, weight: float) -> Tensor:
    means = nn.Parameter(query.class_means)
    terms = {
        "support": PartialCrossEntropyLoss(),
        "entropy": _Tsallis(alpha, of_mean=False),
        "shares": _Tsallis(alpha, of_mean=True),
    }
    objective = Objective(terms, {"support": weight, "entropy": weight, "shares": -1})
    head = partial(_nearness, means, _TIM_SCALE)
    query.descend(head, torch.optim.Adam([means], _TIM_RATE), objective, steps=_TIM_STEPS)
    return query.unit_logits(head)


class _Tsallis(Term):
    """`(1 - sum_k p_k^alpha) / (alpha - 1)`, or Shannon's entropy at 1, per voxel or of the mean `p`."""

    def __init__(self, alpha: float, *, of_mean: bool) -> None:
        super().__init__()
        self.alpha, self.of_mean = alpha, of_mean

    def evaluate(self, context: Context) -> Tensor:
        weights = F.normalize(self.require(context.mask, "mask").flatten().float(), p=1, dim=0)
        p = context.probabilities.transpose(0, 1).flatten(1).clamp(min=1e-12)
        p = p @ weights if self.of_mean else p
        entropy = (
            -(p * p.log()).sum(0) if self.alpha == 1 else (1 - (p**self.alpha).sum(0)) / (self.alpha - 1)
        )
        return entropy if self.of_mean else entropy @ weights
