"""Turning the minutes that a training may take into a number of steps."""

from __future__ import annotations

import math
import time
import warnings

from ignite.engine import Events

from monai_weaksup.data.planning.rules import DEFAULT_MINUTES
from monai_weaksup.engines import ObjectiveTrainer
from monai_weaksup.errors import InputError

_FEWEST_STEPS = 20
_WARM_UP_STEPS = 3  # These compile kernels and choose algorithms, so they are not timed.
_SAVING_SECONDS = 2
_REPORT_SHARE, _VALIDATION_SHARE = 0.02, 0.06  # Of the budget.
_SAFETY = 0.96  # Later steps may be a little slower than the timed ones.
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples, modulo 1, are evenly spread however few there are.


def choose_minutes(minutes: float | None, steps: int | None) -> float | None:
    """Return the time that a training may take, or None if it goes by steps.

    Raises:
        InputError: Both are given, or one is out of range.
    """
    if minutes is not None and steps is not None:
        raise InputError("Give either minutes or steps, not both.")
    for name, value in (("minutes", minutes), ("steps", steps)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"The number of {name} must be above 0, got {value}.")
    return None if steps else float(minutes or DEFAULT_MINUTES)


def steps_within(
    minutes: float, started: float, trial: ObjectiveTrainer, period: int, *, validates: bool
) -> int:
    """Time a few steps from all parts of a run, and return how many fit into what is left of `minutes`.

    Args:
        minutes: The budget, of which a fixed share is kept for the report.
        started: The `time.monotonic()` from which it counts.
        trial: A trainer that is thrown away afterwards.
        period: The number of steps after which the kinds of batch repeat.
        validates: Whether the report has validation cases to predict.
    """
    reserve = _VALIDATION_SHARE if validates else _REPORT_SHARE
    deadline = started + 60 * minutes * (1 - reserve) - _SAVING_SECONDS
    trial_seconds = min(0.02 * (deadline - time.monotonic()), 8)
    ends: list[float] = []

    def record() -> None:
        float(trial.state.output["loss"])  # Waits for a GPU to catch up.
        ends.append(time.monotonic())
        timed = ends[_WARM_UP_STEPS - 1 :]
        is_fair = len(timed) > _WARM_UP_STEPS and (len(timed) - 1) % period == 0
        if is_fair and timed[-1] - timed[0] > trial_seconds:
            trial.terminate()

    trial.schedule = lambda step: step * _GOLDEN % 1  # Terms and methods start at different times.
    trial.add_event_handler(Events.ITERATION_COMPLETED, record)
    trial.run()
    seconds_per_step = (ends[-1] - ends[_WARM_UP_STEPS - 1]) / (len(ends) - _WARM_UP_STEPS)
    steps = int(_SAFETY * (deadline - time.monotonic()) / seconds_per_step)
    if steps < _FEWEST_STEPS:
        warnings.warn(
            f"Preparing the scans used up the time, so the model gets only {_FEWEST_STEPS} steps and will be "
            "poor. Allow more minutes.",
            stacklevel=3,
        )
    return max(steps, _FEWEST_STEPS)
