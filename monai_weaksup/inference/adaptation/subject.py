"""A whole scan, and one variant's prediction of it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from torch import Tensor

from monai_weaksup.inference.adaptation.averaging import average_views
from monai_weaksup.inference.adaptation.corrections import correct_input
from monai_weaksup.inference.adaptation.expectations import Expectations
from monai_weaksup.inference.adaptation.guard import Guard
from monai_weaksup.inference.adaptation.lame import apply_lame
from monai_weaksup.inference.adaptation.opinion import Labels
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.trial import Variant


class Subject:
    """Predicts a scan with a variant's network and all its corrections.

    Args:
        scan: The scan.
        variant: The network and its corrections.
        expect: Returns the expectations for a number of foreground classes.
        quantiles: Those of the training scans' intensities.

    Attributes:
        logits: The prediction.
        guard: Judges other predictions against it.
        refused: The objection to each correction of the output that was left out, by its name.
    """

    def __init__(
        self, scan: Scan, variant: Variant, expect: Callable[[int], Expectations], quantiles: Tensor | None
    ) -> None:
        self.scan, self.variant, self._expect, self._quantiles = scan, variant, expect, quantiles
        seen = correct_input(scan, variant.corrections, quantiles)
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

    def under(self, variant: Variant, absent: Tensor | None) -> Subject:
        """Return the same scan as another variant predicts it, with the `absent` classes ruled out."""
        return Subject(replace(self.scan, absent=absent), variant, self._expect, self._quantiles)
