"""A loss that asks for confident predictions."""

from __future__ import annotations

from torch import Tensor

from monai_weaksup.losses.context import Context, Term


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
