"""Supervised losses that count annotated voxels only."""

from __future__ import annotations

from abc import abstractmethod

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_weaksup.losses.context import Context, Term


class PartialLoss(Term):
    """A loss against annotations that leave voxels unlabelled.

    Args:
        ignore_index: The class index of unlabelled voxels.
    """

    def __init__(self, *, ignore_index: int = -1) -> None:
        super().__init__()
        self.ignore_index = ignore_index

    def forward(self, logits: Tensor, target: Tensor, undrawn: Tensor | None = None) -> Tensor:
        """Return the loss as a scalar, which is a differentiable zero if nothing is labelled.

        Args:
            logits: Network output, `(B, K, *spatial)`.
            target: Class indices `(B, 1, *spatial)`, or probabilities `(B, K, *spatial)` that are all
                zero on unlabelled voxels.
            undrawn: True for each class that an item's class indices leave out although it may be there,
                `(B, K)`. Predicting such a class on the background costs nothing.
        """
        return self.evaluate(Context(logits, target=target, undrawn=undrawn))

    def evaluate(self, context: Context) -> Tensor:
        if context.undrawn is not None:
            target = self.target_of(context)
            if target.is_floating_point():
                raise ValueError("`undrawn` needs class indices as the `target`, but got probabilities.")
            context = context.marginal(target.masked_fill(target == self.ignore_index, 0), context.undrawn)
            context = context.with_target(target)
        return self.from_sums(self.sums(context).sum(0))

    @abstractmethod
    def sums(self, context: Context) -> Tensor:
        """Return the sums over each item's voxels that decide the loss, `(B, n)`."""

    @abstractmethod
    def from_sums(self, sums: Tensor) -> Tensor:
        """Return the loss of each set of voxels whose sums are given, `(..., n)`."""

    def target_of(self, context: Context) -> Tensor:
        """Return the context's target, as integers if it holds class indices."""
        target = self.require(context.target, "target")
        batch, classes, *spatial = context.logits.shape
        if classes < 2 or target.shape not in ((batch, 1, *spatial), context.logits.shape):
            raise ValueError(
                "`logits` must be (B, K, *spatial) with K >= 2, and `target` that or (B, 1, *spatial), "
                f"got {tuple(context.logits.shape)} and {tuple(target.shape)}."
            )
        if target.shape[1] == 1:
            return target.long()
        return target.to(torch.promote_types(context.logits.dtype, torch.float32))


class PartialCrossEntropyLoss(PartialLoss):
    """Cross-entropy averaged over the annotated voxels of the whole batch.

        L = -sum_ik y_ik log p_ik / sum_ik y_ik

    Example:
        >>> target = torch.tensor([[[[0, -1], [-1, 1]]]])
        >>> PartialCrossEntropyLoss()(torch.zeros(1, 2, 2, 2), target)
        tensor(0.6931)
    """

    def sums(self, context: Context) -> Tensor:
        target, logs = self.target_of(context), context.log_probabilities
        if target.is_floating_point():
            costs, weights = -(target * logs), target
        else:
            costs = F.nll_loss(logs, target[:, 0], ignore_index=self.ignore_index, reduction="none")
            weights = target != self.ignore_index
        return torch.stack([part.flatten(1).sum(1, dtype=logs.dtype) for part in (costs, weights)], 1)

    def from_sums(self, sums: Tensor) -> Tensor:
        cost, weight = sums.unbind(-1)
        return cost / weight.clamp(min=1e-8)


class PartialDiceLoss(PartialLoss):
    """The soft Dice loss, as MONAI defines it, over the annotated voxels of the whole batch.

        L = 1 - mean_k (2 sum_i p_ik y_ik + 1) / (sum_i p_ik + sum_i y_ik + 1)

    Args:
        ignore_index: The class index of unlabelled voxels.
        include_background: Whether the mean counts channel 0.
    """

    def __init__(self, *, ignore_index: int = -1, include_background: bool = False) -> None:
        super().__init__(ignore_index=ignore_index)
        self.include_background = include_background

    def sums(self, context: Context) -> Tensor:
        target, p = self.target_of(context).flatten(2), context.probabilities.flatten(2)
        if target.is_floating_point():
            labelled = (target.sum(1, keepdim=True) > 0).to(p.dtype)
        else:
            is_labelled = target != self.ignore_index
            labelled = is_labelled.to(p.dtype)
            target = torch.zeros_like(p).scatter_(1, target * is_labelled, labelled)
        return torch.cat([(p * target).sum(2), (p * labelled).sum(2) + target.sum(2)], 1)

    def from_sums(self, sums: Tensor) -> Tensor:
        overlap, sizes = sums.chunk(2, -1)
        dice = (2 * overlap + 1) / (sizes + 1)
        return 1 - (dice if self.include_background else dice[..., 1:]).mean(-1)
