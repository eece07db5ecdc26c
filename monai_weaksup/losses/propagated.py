"""Losses against labels that nobody painted, but that were propagated from the strokes.

Such labels are propagated without the classes that a case's annotation left out, so wherever they name a
class, any of the left-out classes may be the truth. Both losses accept those classes as well.
"""

from __future__ import annotations

import torch
from torch import Tensor

from monai_weaksup.losses.context import Context, Term
from monai_weaksup.losses.objective import Ramp
from monai_weaksup.losses.partial import PartialCrossEntropyLoss, PartialDiceLoss
from monai_weaksup.ops.transfer import send

_FADE = Ramp(1, start=0.2, end=0.5)


class ImpliedBackgroundLoss(Term):
    """Keep foreground out of regions that the strokes imply to be background.

        L = -mean_{i in implied} log(p_i0 + sum_{k unknown} p_ik)

    Nobody paints the corners of a scan, so partial losses alone let foreground flood them.
    `monai_weaksup.data.propagate_labels` finds a safe region: its zeros.
    """

    def __init__(self) -> None:
        super().__init__()
        self.cross_entropy = PartialCrossEntropyLoss()

    def forward(self, logits: Tensor, implied: Tensor, unknown: Tensor | None = None) -> Tensor:
        """Return the loss as a scalar.

        Args:
            logits: Network output, `(B, K, *spatial)`, with the background in channel 0.
            implied: True on implied background, `(B, 1, *spatial)`.
            unknown: True for each class that an item's annotation left out, `(B, K)`.
        """
        return self.evaluate(Context(logits, propagated=torch.where(implied.bool(), 0, -1), unknown=unknown))

    def evaluate(self, context: Context) -> Tensor:
        labels = self.require(context.propagated, "propagated")
        return self.cross_entropy.evaluate(context.marginal(torch.where(labels == 0, 0, -1), context.unknown))


class PropagatedLabelLoss(Term):
    """Cross-entropy plus Dice against propagated labels, foreground and background alike.

    A network averages out much of the error in rough labels, and would then learn the rest. So between 20%
    and 50% of a run, an item's weight falls from 1 to the context's `trust`, if that is given.
    """

    def __init__(self) -> None:
        super().__init__()
        self.cross_entropy = PartialCrossEntropyLoss()
        self.dice = PartialDiceLoss()

    def forward(self, logits: Tensor, propagated: Tensor, unknown: Tensor | None = None) -> Tensor:
        """Return the loss as a scalar.

        Args:
            logits: Network output, `(B, K, *spatial)`, with the background in channel 0.
            propagated: Class indices `(B, 1, *spatial)`, and -1 where propagation does not reach.
            unknown: True for each class that an item's annotation left out, `(B, K)`.
        """
        return self.evaluate(Context(logits, propagated=propagated, unknown=unknown))

    def evaluate(self, context: Context) -> Tensor:
        scored = context.marginal(self.require(context.propagated, "propagated"), context.unknown)
        if context.trust is None:
            return self.cross_entropy.evaluate(scored) + self.dice.evaluate(scored)
        trust = send(context.trust, context.logits.device, scored.log_probabilities.dtype)
        alike = (trust[:, None] == trust)[..., None]  # Each item is scored with all that are trusted as much.
        entropy, dice = (
            loss.from_sums((alike * loss.sums(scored)).sum(1)) for loss in (self.cross_entropy, self.dice)
        )
        return ((1 - (1 - trust) * _FADE(context.progress)) * (entropy + dice)).mean()
