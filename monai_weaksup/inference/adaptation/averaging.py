"""Predicting by the mean of several views."""

from __future__ import annotations

from dataclasses import replace

from torch import Tensor, nn

from monai_weaksup.inference.adaptation.guard import Guard
from monai_weaksup.inference.adaptation.opinion import Labels, Opinion
from monai_weaksup.inference.adaptation.scan import Scan, within
from monai_weaksup.inference.adaptation.trial import Focus

_VIEWS = 6


def average_views(scan: Scan, logits: Tensor, guard: Guard, network: nn.Module) -> str | None:
    """Replace `logits` by the mean over views, in place and around the foreground, or else say why not."""
    focus = Focus.of(scan, guard)
    if not focus.whole.equal(guard.is_found):  # The edge of the part would leave a seam in them.
        return "the structures are too far apart to average over views"
    opinion = Opinion.of(focus.scan, network, views=_VIEWS)
    objection = replace(guard.crop(focus.box), stability=opinion.stability).objection(
        Labels.of(opinion.logits)
    )
    if objection is None:
        logits[within(focus.box)] = opinion.logits.to(logits.device)
    return objection
