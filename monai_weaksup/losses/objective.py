"""A weighted, scheduled sum of named terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from torch import Tensor, nn

from monai_weaksup.losses.context import Context, Term

Schedule = Callable[[float], float]
"""A term's weight as a function of the run's progress, which goes from 0 to 1."""


class Objective(nn.Module):
    """The loss that a run minimises: `sum_t weight_t(progress) term_t(context)`.

    Args:
        terms: The terms, by the names under which they are logged.
        weights: A number or a schedule per name. A term without one has weight 1.

    Raises:
        ValueError: If there is no term, or a weight names none.
        TypeError: If a term is not a `Term`.

    Example:
        >>> import torch
        >>> from monai_weaksup.losses import EntropyLoss
        >>> objective = Objective({"entropy": EntropyLoss()}, {"entropy": Ramp(2.0, end=0.5)})
        >>> objective(Context(torch.zeros(1, 2, 4, 4), progress=0.25))
        (tensor(0.6931), {'entropy': tensor(0.6931)})
    """

    def __init__(
        self, terms: Mapping[str, Term], weights: Mapping[str, float | Schedule] | None = None
    ) -> None:
        super().__init__()
        if not terms:
            raise ValueError("`terms` must hold at least one term.")
        for name, term in terms.items():
            if not isinstance(term, Term):
                raise TypeError(f"The term '{name}' must be a `Term`, got {type(term).__name__}.")
        self.weights = dict.fromkeys(terms, 1.0) | dict(weights or {})
        if stray := sorted(self.weights.keys() - terms.keys()):
            raise ValueError(f"`weights` names {stray}, but the terms are {list(terms)}.")
        self.terms = nn.ModuleDict(terms)

    def forward(self, context: Context) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the total, and each term's own value, detached. A term of weight 0 is not computed."""
        parts, values = [], {}
        for name, schedule in self.weights.items():
            if weight := schedule(context.progress) if callable(schedule) else schedule:
                value = self.terms[name].evaluate(context)  # type: ignore[operator]
                parts.append(value if weight == 1 else weight * value)
                values[name] = value.detach()
        total = sum(parts[1:], parts[0]) if parts else context.zero
        return (total if total.requires_grad else total + context.zero), values


@dataclass(frozen=True)
class Ramp:
    """A weight that is 0 until the progress reaches `start`, and rises linearly to `weight` at `end`."""

    weight: float
    start: float = 0.0
    end: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.start < self.end <= 1:
            raise ValueError(f"A ramp needs 0 <= `start` < `end` <= 1, got {self.start} and {self.end}.")

    def __call__(self, progress: float) -> float:
        return self.weight * min(max((progress - self.start) / (self.end - self.start), 0), 1)
