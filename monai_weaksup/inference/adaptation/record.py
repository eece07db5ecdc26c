"""What adaptation did to a scan, and why."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Adaptation:
    """The outcome of adapting to one scan or one site. Its `str` is one sentence for the user.

    Attributes:
        method: The method that was asked for.
        changes: What was done, as phrases. There are none if the prediction is the unadapted one.
        reason: Why.
        stability: The mean Dice between views, before and after, if views were compared. It is no accuracy.
    """

    method: str
    changes: Sequence[str]
    reason: str
    stability: tuple[float, float] | None = None

    @property
    def is_adapted(self) -> bool:
        """Whether anything was changed."""
        return bool(self.changes)

    def __str__(self) -> str:
        if not self.changes:
            return f"Not adapted ({self.method}): {self.reason}."
        *first, last = self.changes
        done = f"{', '.join(first)} and {last}" if first else last
        return f"Adapted ({self.method}) by {done}: {self.reason}."
