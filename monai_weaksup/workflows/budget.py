"""Turning the minutes that a training may take into a number of steps."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Callable

from ignite.engine import Events

from monai_weaksup.engines import ObjectiveTrainer
from monai_weaksup.errors import InputError

_FEWEST_STEPS = 20
_WARM_UP_STEPS = 3  # These compile kernels and choose algorithms, so they are not timed.
_SAVING_SECONDS = 2
_SAFETY = 0.96  # Later steps may be a little slower than the timed ones.
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples, modulo 1, are evenly spread however few there are.


def check_budget(minutes: float | None, steps: int | None, seed: int) -> None:
    """Raise `InputError` unless these options of `train` are in range, and only one budget is given."""
    if minutes is not None and steps is not None:
        raise InputError("Give either minutes or steps, not both.")
    for name, value in (("minutes", minutes), ("steps", steps)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"The number of {name} must be above 0, got {value}.")
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed must be from 0 to {2**32 - 1}, got {seed}.")


def steps_until(
    deadline: float, trial: ObjectiveTrainer, period: int, reserve: Callable[[float], float]
) -> int:
    """Time a few steps from all parts of a run, and return how many fit before `deadline`.

    Args:
        deadline: A `time.monotonic()`.
        trial: A trainer that is thrown away afterwards.
        period: The number of steps after which the kinds of batch repeat.
        reserve: Gives the seconds to leave for the report, from those that a step takes.
    """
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
    seconds_left = deadline - time.monotonic() - _SAVING_SECONDS - reserve(seconds_per_step)
    steps = int(_SAFETY * seconds_left / seconds_per_step)
    if steps < _FEWEST_STEPS:
        warnings.warn(
            f"Preparing the scans used up the time, so the model gets only {_FEWEST_STEPS} steps and will be "
            "poor. Allow more minutes.",
            stacklevel=4,
        )
    return max(steps, _FEWEST_STEPS)
