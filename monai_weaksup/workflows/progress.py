"""How long commands say how far they are."""

from __future__ import annotations

from collections.abc import Callable

Progress = Callable[[str, int, int], None]
"""Called with the name of a stage, the units of it that are done, and their total."""


def silent(stage: str, done: int, total: int) -> None:
    """Show no progress."""
