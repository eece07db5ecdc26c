"""A whole scan, and one variant's prediction of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import Tensor, nn

from monai_weaksup.inference.adaptation.corrections import correct_input
from monai_weaksup.inference.adaptation.guard import Expectations, Guard
from monai_weaksup.inference.adaptation.published import apply_lame
from monai_weaksup.inference.adaptation.scan import Labels, Scan, within
from monai_weaksup.inference.adaptation.search import RegionOfInterest, Variant
from monai_weaksup.inference.adaptation.settings import VIEWS
from monai_weaksup.inference.adaptation.views import Ensemble


class Prediction:
    """Predicts a scan with a variant's network and all its corrections.

    Args:
        scan: The scan.
        variant: The network and its corrections.
        expect: Returns the expectations for a number of foreground classes.

    Attributes:
        logits: The prediction.
        guard: Judges other predictions against it.
        refused: The objection to each correction of the output that was left out, by its name.
    """

    def __init__(self, scan: Scan, variant: Variant, expect: Callable[[int], Expectations]) -> None:
        self.scan, self.variant, self._expect = scan, variant, expect
        seen = correct_input(scan, variant.corrections, variant.quantiles)
        self.logits = seen.logits(variant.network)
        labels = Labels.of(self.logits)
        self.guard = Guard(expect(len(labels.indices) * (labels.classes - 1)), scan.voxel_ml, labels)
        self.refused: dict[str, str] = {}
        corrections: dict[str, Callable[[Scan, Tensor, Guard], str | None]] = {
            "views": partial(average_views, network=variant.network),
            "lame": apply_lame,
        }
        for name, correct in corrections.items():
            if name not in variant.corrections or self.is_empty:
                continue
            if objection := correct(seen, self.logits, self.guard):
                self.refused[name] = objection
            else:
                self.guard = replace(self.guard, labels=Labels.of(self.logits))

    @property
    def is_empty(self) -> bool:
        """Whether the prediction has at most traces of any class."""
        return not self.guard.is_found.any()

    def under(self, variant: Variant, absent: Tensor | None) -> Prediction:
        """Return the same scan as another variant predicts it, with the `absent` classes ruled out."""
        return Prediction(replace(self.scan, absent=absent), variant, self._expect)


def average_views(scan: Scan, logits: Tensor, guard: Guard, network: nn.Module) -> str | None:
    """Replace `logits` by the mean over views, in place and around the foreground, or else say why not."""
    region = RegionOfInterest.of(scan, guard)
    if not region.whole.equal(guard.is_found):  # The edge of the part would leave a seam in them.
        return "the structures are too far apart to average over views"
    ensemble = Ensemble.of(region.scan, network, views=VIEWS.averaged)
    cropped = replace(guard.crop(region.box), stability=ensemble.stability)
    objection = cropped.objection(Labels.of(ensemble.logits))
    if objection is None:
        logits[within(region.box)] = ensemble.logits.to(logits.device)
    return objection
