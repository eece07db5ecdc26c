"""Published few-shot methods that are kept for comparison. None knows how small a structure is."""

from __future__ import annotations

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_weaksup.inference.few_shot.query import Query
from monai_weaksup.losses import Context, Objective, PartialCrossEntropyLoss, Term

_TIM_SCALE = 7.5
_TIM_RATE, _TIM_STEPS = 1e-3, 100  # As far as the published 1,000 steps at 1e-4 can go.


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
