"""Work that is done in short steps, so that Slicer stays responsive without threads touching its scene."""

from __future__ import annotations

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")

Job = Generator[str, None, T]
"""Each `next` does a little, and yields what is going on. `close` cancels the job, and cleans up after it."""


class JobError(Exception):
    """A job failed. The message is for the user.

    Attributes:
        details: A traceback or a program's last output, if there is any.
    """

    def __init__(self, message: str, details: str = "") -> None:
        super().__init__(message)
        self.details = details


def finish(job: Job[T]) -> T:
    """Run a job to its end, as a script would, and return its result."""
    try:
        while True:
            next(job)
    except StopIteration as end:
        return end.value
