"""What it costs to break a constraint `z <= 0`."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Penalty = Callable[[Tensor, float], Tensor]
"""The cost of each `z`, given the run's progress from 0 to 1."""


@dataclass(frozen=True)
class QuadraticPenalty:
    """`max(z, 0)^2`, which leaves a prediction alone while it keeps the bound (Kervadec et al. 2019)."""

    def __call__(self, z: Tensor, progress: float = 1.0) -> Tensor:
        return z.relu().square()


@dataclass(frozen=True)
class LogBarrier:
    """The extended log-barrier, which also pushes away from a bound that is kept (Kervadec et al. 2020).

        psi(z) = -log(-z) / t               if z <= -1 / t^2
               = t z + (1 + 2 log t) / t    otherwise

    The slope never exceeds `t`, which grows geometrically over the run. The value may be negative.

    Attributes:
        start: The first `t`.
        cap: The last.
    """

    start: float = 1.0
    cap: float = 10.0

    def __post_init__(self) -> None:
        if not 0 < self.start <= self.cap < math.inf:
            raise ValueError(f"A barrier needs 0 < `start` <= `cap`, got {self.start} and {self.cap}.")

    def __call__(self, z: Tensor, progress: float = 1.0) -> Tensor:
        t = self.start * (self.cap / self.start) ** min(max(progress, 0), 1)
        knee = -1 / t**2
        inside = -torch.log(-z.clamp(max=knee)) / t  # Clamped, or the unused branch would give NaN gradients.
        return torch.where(z <= knee, inside, t * z + (1 + 2 * math.log(t)) / t)


def penalise(penalty: Penalty, z: Tensor, applies: Tensor, progress: float) -> Tensor:
    """Return the total cost of the constraints that apply. The others may hold anything."""
    return (penalty(torch.where(applies, z, -1), progress) * applies).sum()
