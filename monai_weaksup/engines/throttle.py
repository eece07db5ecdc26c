"""Saving work as often as that stays cheap."""

from __future__ import annotations

import time
from collections.abc import Callable


class Throttle:
    """Call a function, but skip the calls that would take it beyond a share of the time.

    Args:
        action: The function.
        share: The share, such as 0.01.
    """

    def __init__(self, action: Callable[[], object], share: float) -> None:
        self.action, self.share = action, share
        self._due = 0.0

    def __call__(self) -> None:
        if (start := time.monotonic()) >= self._due:
            self.action()
            self._due = start + (time.monotonic() - start) / self.share
