"""The rules by which an adapted prediction is refused. None of them looks at entropy."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from monai_weaksup.inference.adaptation.expectations import Expectations
from monai_weaksup.inference.adaptation.opinion import Labels
from monai_weaksup.inference.adaptation.scan import within
from monai_weaksup.io.alignment import Crop

_FREE_CHANGE = 0.04  # In Dice. A class may change by this much, however stable it is.
_SEEN = 0.5  # A class that is less stable than this may be a false find, and is free to shrink.
_TRACE = 0.1  # Of the smallest plausible volume. A smaller find is no sign that the class is there.
_GROWTH = 1.25  # Growing by more than this takes nearly the usual stability.
_NEARLY = 0.8
_SLACK = 0.1  # In log volume, and a tenth of it in Dice: differences that may be chance.


class Limits(NamedTuple):
    """How far a class may move.

    Attributes:
        leeway: Its change in Dice beyond the free one, as a multiple of the change between views.
        least_share: What must be left of its volume, unless that was implausibly large.
    """

    leeway: float
    least_share: float


STRICT = Limits(1.5, 0.85)
"""For a change that may buy stability with accuracy, as gradient steps do by eroding a class."""

LENIENT = Limits(4.0, 0.5)
"""For all changes together. Views understate an error that they share, such as that of a wrong pose."""


@dataclass(frozen=True)
class Guard:
    """Judges other predictions of a scan against the unadapted one.

    Attributes:
        expected: What is known of the classes.
        voxel_ml: The volume of a voxel.
        labels: The unadapted prediction.
        stability: Its Dice between views, per class. Without it the prediction counts as perfectly stable.
        limits: How far other predictions may move from it.
    """

    expected: Expectations
    voxel_ml: float
    labels: Labels
    stability: Tensor | None = None
    limits: Limits = STRICT

    @property
    def is_found(self) -> Tensor:
        """True for each class of which the unadapted prediction has more than a trace."""
        return self.labels.voxels * self.voxel_ml > _TRACE * self.expected.volume_ml[:, 0]

    def crop(self, box: Crop) -> Guard:
        """Return the guard for predictions of a part of the scan."""
        return replace(self, labels=replace(self.labels, indices=self.labels.indices[within(box)]))

    def objection(self, labels: Labels, stability: Tensor | None = None) -> str | None:
        """Say what is wrong with a prediction that has these labels and this stability, if anything."""
        before, after = self.labels.voxels * self.voxel_ml, labels.voxels * self.voxel_ml
        was_stable = torch.ones_like(before) if self.stability is None else self.stability
        is_stable = was_stable if stability is None else stability
        was_seen = was_stable > _SEEN
        has_grown, has_shrunk = after > _GROWTH * before, after < self.limits.least_share * before
        was, now, usual = (v[self.is_found].mean() for v in (was_stable, is_stable, self.expected.stability))
        is_shaky = (is_stable <= _SEEN) | (now < _NEARLY * usual)
        allowed_change = _FREE_CHANGE + self.limits.leeway * (1 - was_stable.minimum(was))
        worsening = self._implausibility(after) - self._implausibility(before)
        dice = labels.dice(self.labels)
        has_moved = dice * (before + after) < torch.minimum(before, after)  # Under half of the smaller stays.
        rules = {
            "would have grown from a mere trace": has_grown & ~self.is_found,
            "would have grown without being stable": has_grown & is_shaky,
            "would have lost too much of its volume": was_seen & has_shrunk & (worsening >= 0),
            "would have had a less plausible volume": (was_seen | has_grown) & (worsening > _SLACK),
            "would have moved elsewhere": self.is_found & has_moved,
            "would have changed more than its views differ": 1 - dice > allowed_change,
        }
        for cause, is_broken in rules.items():
            if is_broken.any():
                return f"'{self.expected.names[int(is_broken.int().argmax())]}' {cause}"
        if now < was - _SLACK / 10:
            return "the prediction would have been less stable"
        return None

    def _implausibility(self, volume_ml: Tensor) -> Tensor:
        """Return the logarithm of the factor by which each volume misses its range."""
        volume_ml = volume_ml.clamp(min=self.voxel_ml)
        return (volume_ml / volume_ml.clamp(*self.expected.volume_ml.T).clamp(min=self.voxel_ml)).log().abs()
