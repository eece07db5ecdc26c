"""What is known of the classes before a scan is seen: from training, or from the user."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from monai_weaksup.errors import InputError, suggest
from monai_weaksup.plan.measured import SourceProfile

USUAL_STABILITY = 0.95  # Assumed of a network that comes without a profile.


@dataclass(frozen=True)
class Expectations:
    """The profile and the stated priors, as tensors over the `F` foreground classes.

    Attributes:
        names: The classes' names.
        volume_ml: The plausible range, `(F, 2)`: from 0 to infinity where nothing is known.
        axes_mm: The same for the spread along each principal axis, `(F, 3, 2)`.
        stability: The Dice between views that the network reaches on scans that it knows, `(F,)`.
        quantiles: Those of the training scans' intensities, `(C, Q)`, if they are known.
    """

    names: Sequence[str]
    volume_ml: Tensor
    axes_mm: Tensor
    stability: Tensor
    quantiles: Tensor | None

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
            stability = torch.full([len(names)], USUAL_STABILITY)
            known = cls(names, anything[:, 0].clone(), anything, stability, None)
        else:
            known = cls(names, **{key: torch.tensor(value).float() for key, value in profile.items()})
        if len(known.volume_ml) != len(names):
            raise InputError(f"The profile is of {len(known.volume_ml)} classes, not of {', '.join(names)}.")
        for name, bounds in priors.items():
            if name not in names:
                raise InputError(f"A prior names '{name}', which is no class. {suggest(name, names)}")
            if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1]:
                raise InputError(f"The prior of '{name}' must be [smallest, largest] in mL, got {bounds}.")
            known.volume_ml[names.index(name)] = torch.tensor(bounds)
        return known

    def bounds(self, items: int) -> dict[str, Tensor]:
        """Return the ranges as `Context.bounds`, for logits with that many items."""
        ranges = {"volume": self.volume_ml[:, None], "axes": self.axes_mm}
        bounds = {}
        for name, values in ranges.items():
            foreground = values.unflatten(0, (items, -1))
            background = torch.tensor([0, torch.inf]).expand_as(foreground[:, :1])
            bounds[name] = torch.cat([background, foreground], 1)
        return bounds
