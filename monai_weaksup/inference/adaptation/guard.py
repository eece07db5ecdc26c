"""What is known of the classes, and the rules by which a prediction is refused. None looks at entropy."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from monai_weaksup.errors import InputError, suggest
from monai_weaksup.inference.adaptation.scan import Labels, within
from monai_weaksup.inference.adaptation.settings import GUARD, SEARCH, Limits
from monai_weaksup.io.alignment import Crop
from monai_weaksup.plan.measured import SourceProfile


@dataclass(frozen=True)
class Expectations:
    """The profile and the stated priors, as tensors over the `F` foreground classes.

    Attributes:
        names: The classes' names.
        volume_ml: The plausible range, `(F, 2)`: from 0 to infinity where nothing is known.
        axes_mm: The same for the spread along each principal axis, `(F, 3, 2)`.
        stability: The Dice between views that the network reaches on scans that it knows, `(F,)`.
    """

    names: Sequence[str]
    volume_ml: Tensor
    axes_mm: Tensor
    stability: Tensor

    @classmethod
    def of(
        cls, names: Sequence[str], profile: SourceProfile | None, priors: Mapping[str, Sequence[float]]
    ) -> Expectations:
        """Return the profile's expectations, with the volumes that the user stated in place of its own.

        Raises:
            InputError: A prior names no class or is no range, or the profile is of other classes.
        """
        if profile is None:
            anything = torch.tensor([0, torch.inf]).repeat(len(names), 3, 1)
            stability = torch.full([len(names)], SEARCH.usual_stability)
            known = cls(names, anything[:, 0].clone(), anything, stability)
        else:
            measured = profile["volume_ml"], profile["axes_mm"], profile["stability"]
            known = cls(names, *(torch.tensor(values).float() for values in measured))
        if len(known.volume_ml) != len(names):
            raise InputError(f"The profile is of {len(known.volume_ml)} classes, not of {', '.join(names)}.")
        for name, bounds in priors.items():
            if name not in names:
                raise InputError(f"A prior names '{name}', which is no class. {suggest(name, names)}")
            if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1]:
                raise InputError(f"The prior of '{name}' must be [smallest, largest] in mL, got {bounds}.")
            known.volume_ml[names.index(name)] = torch.tensor(bounds)
        return known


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
    limits: Limits = GUARD.strict

    @property
    def is_found(self) -> Tensor:
        """True for each class of which the unadapted prediction has more than a trace."""
        return self.labels.voxels * self.voxel_ml > GUARD.trace * self.expected.volume_ml[:, 0]

    def crop(self, box: Crop) -> Guard:
        """Return the guard for predictions of a part of the scan."""
        return replace(self, labels=replace(self.labels, indices=self.labels.indices[within(box)]))

    def objection(self, labels: Labels, stability: Tensor | None = None) -> str | None:
        """Say what is wrong with a prediction that has these labels and this stability, if anything."""
        before, after = self.labels.voxels * self.voxel_ml, labels.voxels * self.voxel_ml
        was_stable = torch.ones_like(before) if self.stability is None else self.stability
        is_stable = was_stable if stability is None else stability
        was_seen = was_stable > GUARD.false_find
        has_grown, has_shrunk = after > GUARD.growth * before, after < self.limits.least_share * before
        was, now, usual = (v[self.is_found].mean() for v in (was_stable, is_stable, self.expected.stability))
        is_shaky = (is_stable <= GUARD.false_find) | (now < GUARD.nearly_usual * usual)
        allowed_change = GUARD.free_change + self.limits.leeway * (1 - was_stable.minimum(was))
        worsening = self._implausibility(after) - self._implausibility(before)
        dice = labels.dice(self.labels)
        has_moved = dice * (before + after) < torch.minimum(before, after)  # Under half of the smaller stays.
        rules = {
            "would have grown from a mere trace": has_grown & ~self.is_found,
            "would have grown without being stable": has_grown & is_shaky,
            "would have lost too much of its volume": was_seen & has_shrunk & (worsening >= 0),
            "would have had a less plausible volume": (was_seen | has_grown)
            & (worsening > GUARD.volume_slack),
            "would have moved elsewhere": self.is_found & has_moved,
            "would have changed more than its views differ": 1 - dice > allowed_change,
        }
        for cause, is_broken in rules.items():
            if is_broken.any():
                return f"'{self.expected.names[is_broken.tolist().index(True)]}' {cause}"
        if now < was - GUARD.stability_slack:
            return "the prediction would have been less stable"
        return None

    def _implausibility(self, volume_ml: Tensor) -> Tensor:
        """Return the logarithm of the factor by which each volume misses its range."""
        volume_ml = volume_ml.clamp(min=self.voxel_ml)
        return (volume_ml / volume_ml.clamp(*self.expected.volume_ml.T).clamp(min=self.voxel_ml)).log().abs()
