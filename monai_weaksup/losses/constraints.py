"""Bounds on the size, place and shape of predicted classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from monai_weaksup.losses.context import Context, Term
from monai_weaksup.losses.descriptors import DESCRIPTORS, Descriptor
from monai_weaksup.losses.penalties import Penalty, QuadraticPenalty, penalise
from monai_weaksup.ops.transfer import send

_TINY = 1e-9
_STRAY_SHARE = 0.01  # Of all classes together: the scale for a bound of zero, which has none of its own.


class ConstraintLoss(Term):
    """Penalise descriptors of the prediction that lie outside their bounds.

        L = mean over items and foreground classes of sum penalty(z)
        z = log(value / high) and log(low / value)      for sizes
        z = (value - high) / unit and (low - value) / unit      for positions and correlations

    So `z` is a relative error, and one weight serves a structure of any size.

    A patch may hold only a part of a class. Then just the upper bounds on volume and surface apply.

    Args:
        penalty: `QuadraticPenalty`, `LogBarrier` or a function like them.
        descriptors: Further descriptors, by the names that the bounds use.
        spacing: Voxel size in mm per spatial axis, for `forward`. None is 1 mm.

    Example:
        >>> logits = torch.zeros(1, 2, 20, 20, 20)  # 4 mL of each class.
        >>> bounds = {"volume": torch.tensor([[0, torch.inf], [1.0, 2.0]])}
        >>> ConstraintLoss()(logits, bounds, whole=True)
        tensor(0.4805)
    """

    def __init__(
        self,
        penalty: Penalty | None = None,
        *,
        descriptors: Mapping[str, Descriptor] | None = None,
        spacing: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        self.penalty = penalty or QuadraticPenalty()
        self.descriptors = DESCRIPTORS | dict(descriptors or {})
        self.spacing = spacing

    def forward(
        self,
        logits: Tensor,
        bounds: Mapping[str, Tensor],
        *,
        whole: Tensor | bool,
        affine: Tensor | None = None,
        mask: Tensor | None = None,
        progress: float = 1.0,
    ) -> Tensor:
        """Return the loss as a scalar. The arguments are those of `Context`."""
        context = Context(logits, mask=mask, spacing=self.spacing, progress=progress, affine=affine)
        context.bounds = bounds
        context.whole = send(whole, logits.device).expand(logits.shape[:2])
        return self.evaluate(context)

    def evaluate(self, context: Context) -> Tensor:
        if not context.bounds:
            return context.zero
        if stray := context.bounds.keys() - self.descriptors.keys():
            raise ValueError(
                f"The bounds name '{min(stray)}', but the descriptors are {list(self.descriptors)}."
            )
        errors = [
            self._errors(self.descriptors[name], bounds, context) for name, bounds in context.bounds.items()
        ]
        z, applies = (torch.cat(parts, -1) for parts in zip(*errors, strict=True))
        batch, classes = context.logits.shape[:2]
        return penalise(self.penalty, z, applies, context.progress) / (batch * max(classes - 1, 1))

    def _errors(self, descriptor: Descriptor, bounds: Tensor, context: Context) -> tuple[Tensor, Tensor]:
        """Return `z` for the lower and the upper bounds, and whether each applies, flattened."""
        values = descriptor.measure(context)
        bounds = send(bounds, values.device, values.dtype)
        low, high = (bounds[:, None] if bounds.ndim == 2 else bounds).unbind(-1)
        whole = self.require(context.whole, "whole").bool()[:, :, None]
        if descriptor.relates:
            whole = whole & whole.mT
        has_low, has_high = whole & low.isfinite(), (whole | descriptor.accumulates) & high.isfinite()
        low, high = low.nan_to_num(posinf=0, neginf=0), high.nan_to_num(posinf=0, neginf=0)
        if descriptor.unit is None:
            has_low = has_low & (low > 0)
            logs = values.clamp(min=_TINY).log()
            stray = torch.log1p(values / (_STRAY_SHARE * values.detach().sum(1, keepdim=True) + _TINY))
            below = low.clamp(min=_TINY).log() - logs
            above = torch.where(high > 0, logs - high.clamp(min=_TINY).log(), stray)
        else:
            unit = descriptor.unit(context)
            below, above = (low - values) / unit, (values - high) / unit
        # A barrier on one side alone would shrink a part of a class that is well within the bound.
        applies = torch.stack([has_low.expand_as(below), has_high & (whole | (above > 0))])
        return torch.stack([below, above]).flatten(), applies.flatten()
