"""Supervised losses that count annotated voxels only."""

from __future__ import annotations

import torch
from monai.losses import DiceLoss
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

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss as a scalar, which is a differentiable zero if nothing is labelled.

        Args:
            logits: Network output, `(B, K, *spatial)`.
            target: Class indices `(B, 1, *spatial)`, or probabilities `(B, K, *spatial)` that are all
                zero on unlabelled voxels.
        """
        return self.evaluate(Context(logits, target=target))

    def target_of(self, context: Context) -> Tensor:
        """Return the context's target, as integers if it holds class indices."""
        target = self.require(context.target, "target")
        batch, classes, *spatial = context.logits.shape
        if classes < 2 or target.shape not in ((batch, 1, *spatial), context.logits.shape):
            raise ValueError(
                "`logits` must be (B, K, *spatial) with K >= 2, and `target` that or (B, 1, *spatial), "
                f"got {tuple(context.logits.shape)} and {tuple(target.shape)}."
            )
        return target.long() if target.shape[1] == 1 else target.to(context.probabilities.dtype)


class PartialCrossEntropyLoss(PartialLoss):
    """Cross-entropy averaged over the annotated voxels of the whole batch.

        L = -sum_ik y_ik log p_ik / sum_ik y_ik

    Example:
        >>> target = torch.tensor([[[[0, -1], [-1, 1]]]])
        >>> PartialCrossEntropyLoss()(torch.zeros(1, 2, 2, 2), target)
        tensor(0.6931)
    """

    def evaluate(self, context: Context) -> Tensor:
        target = self.target_of(context)
        if target.is_floating_point():
            return -(target * context.log_probabilities).sum() / target.sum().clamp(min=1e-8)
        total = F.nll_loss(
            context.log_probabilities, target[:, 0], ignore_index=self.ignore_index, reduction="sum"
        )
        return total / (target != self.ignore_index).count_nonzero().clamp(min=1)


class PartialDiceLoss(PartialLoss):
    """MONAI's soft Dice loss over the annotated voxels of the whole batch.

        L = 1 - mean_k (2 sum_i p_ik y_ik + 1) / (sum_i p_ik + sum_i y_ik + 1)

    Args:
        ignore_index: The class index of unlabelled voxels.
        include_background: Whether the mean counts channel 0.
    """

    def __init__(self, *, ignore_index: int = -1, include_background: bool = False) -> None:
        super().__init__(ignore_index=ignore_index)
        self.dice = DiceLoss(include_background=include_background, batch=True, smooth_nr=1, smooth_dr=1)

    def evaluate(self, context: Context) -> Tensor:
        target, probabilities = self.target_of(context), context.probabilities
        if target.is_floating_point():
            labelled = target.sum(1, keepdim=True) > 0
        else:
            labelled = target != self.ignore_index
            target = torch.zeros_like(probabilities).scatter_(
                1, target * labelled, labelled.to(probabilities)
            )
        return self.dice(probabilities * labelled, target)
