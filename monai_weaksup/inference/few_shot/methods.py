"""The default few-shot method, its two parts, and the list of all. Each turns a `Query` into its logits."""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_weaksup.inference.few_shot import published
from monai_weaksup.inference.few_shot.query import Query
from monai_weaksup.losses import ClassRatioLoss, EntropyLoss, Objective, PartialCrossEntropyLoss


def combined(query: Query, shots: int) -> Tensor:
    """Add RePRI's logits to the mixture's, which knows the background but is timid on a new patient.

    The mixture alone says which classes are there, since RePRI finds any share that it is told to expect.
    """
    logits = query.mixture_logits()
    query = query.expecting(logits)
    return _refined(query, logits.add_(repri(query, shots)))


def mixture(query: Query, shots: int) -> Tensor:
    """Take the network's own mixture."""
    logits = query.mixture_logits()
    return _refined(query.expecting(logits), logits)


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
    "prototypes": published.prototypes,
    "laplacianshot": published.laplacian_shot,
    "tim": published.tim,
    "alpha-tim": published.alpha_tim,
    "repri": repri,
}
"""Each method by name. Beside the scan, it is given the number of annotated scans."""


def _refined(query: Query, logits: Tensor) -> Tensor:
    """Smooth logits at the support's volumes, and match those again, since smoothing shrinks what is thin."""
    return query.match_volumes(query.smooth(query.match_volumes(logits), strength=10))
