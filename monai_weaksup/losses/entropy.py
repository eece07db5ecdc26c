"""Losses that ask for confident predictions, and the prior on the classes' shares that AdaMI adds."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_weaksup.losses.context import Context, Term
from monai_weaksup.ops.transfer import send

_TINY = 1e-10


class EntropyLoss(Term):
    """The Shannon entropy of the prediction in nats, per valid voxel.

        L = -mean_i sum_k p_ik log p_ik

    One class everywhere minimises it, so it needs another term beside it.
    """

    def forward(self, logits: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the loss as a scalar.

        Args:
            logits: Network output, `(B, K, *spatial)`.
            mask: True on the voxels that count, `(B, 1, *spatial)`. None counts all.
        """
        return self.evaluate(Context(logits, mask=mask))

    def evaluate(self, context: Context) -> Tensor:
        entropy = -(context.probabilities * context.log_probabilities).sum(1, keepdim=True)
        if context.mask is None:
            return entropy.mean()
        mask = context.mask.bool()
        return (entropy * mask).sum() / mask.count_nonzero().clamp(min=1)


class BalancedEntropyLoss(EntropyLoss):
    """Entropy in which a small class counts as much as a large one (Bateson et al. 2022).

        L = -mean_i sum_k nu_k p_ik log p_ik,      nu_k proportional to 1 / sum_i p_ik,  sum_k nu_k = 1

    `nu` is a constant per item, and is 0 for a class that is the most likely nowhere.
    """

    def evaluate(self, context: Context) -> Tensor:
        p = context.probabilities if context.mask is None else context.probabilities * context.mask
        entropy, mass = -(p * context.log_probabilities).flatten(2).sum(2), p.detach().flatten(2).sum(2)
        is_found = ((p == p.amax(1, keepdim=True)) & (p > 0)).flatten(2).any(2)
        weights = is_found / mass.clamp(min=_TINY)
        weights = weights / weights.sum(1, keepdim=True).clamp(min=_TINY)
        return (weights * entropy).sum() / mass.sum().clamp(min=1)


class ClassRatioLoss(Term):
    """The divergence of the classes' shares `r` from the nearest shares `tau` that the priors allow.

        L = mean over items of KL(r || tau),      r_k = V_k / sum_k V_k

    `tau` is a constant: each foreground volume moved into its bounds, with the background taking the rest.
    Bateson et al. (2022) fix `tau`, which pulls an enlarged organ to the usual size. Here equal bounds
    do that, and a range leaves a prediction inside it alone.

    Args:
        spacing: Voxel size in mm per spatial axis, for `forward`. None is 1 mm.

    Example:
        >>> logits = torch.zeros(1, 2, 20, 20, 20)  # 4 mL of each class.
        >>> ClassRatioLoss()(logits, torch.tensor([[0, torch.inf], [1.0, 2.0]]))
        tensor(0.1438)
    """

    def __init__(self, *, spacing: Sequence[float] | None = None) -> None:
        super().__init__()
        self.spacing = spacing

    def forward(self, logits: Tensor, volume_ml: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the loss as a scalar.

        Args:
            logits: Network output, `(B, K, *spatial)`, for items that hold each class whole.
            volume_ml: The smallest and largest volume of each class, `(K, 2)`. The background's is ignored.
            mask: True on the voxels that count, `(B, 1, *spatial)`. None counts all.
        """
        return self.evaluate(Context(logits, mask=mask, spacing=self.spacing, bounds={"volume": volume_ml}))

    def evaluate(self, context: Context) -> Tensor:
        volume_ml = context.moments.volume / 1000
        bounds = self.require((context.bounds or {}).get("volume"), "bounds['volume']")
        bounds = send(bounds, volume_ml.device, volume_ml.dtype)
        low, high = bounds.reshape(-1, volume_ml.shape[1], 2).unbind(-1)
        if context.whole is not None:  # A part of a class may be as small as it likes.
            low = torch.where(context.whole, low, 0)
        total = volume_ml.detach().sum(1, keepdim=True).clamp(min=_TINY)
        foreground = (volume_ml.detach().clamp(low, high) / total)[:, 1:]
        prior = torch.cat([1 - foreground.sum(1, keepdim=True), foreground], 1).clamp(min=_TINY)
        shares = volume_ml / total
        return (shares * (shares.clamp(min=_TINY) / prior).log()).sum(1).mean()
