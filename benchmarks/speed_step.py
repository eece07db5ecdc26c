"""Where the time of a training step goes, for `speed.py`."""

from __future__ import annotations

import statistics
import time
from collections import defaultdict
from pathlib import Path

_WARM_UP, _TIMED = 6, 24


def time_step(dataset: Path, minutes: float, clock: str) -> tuple[str, float, float, float]:
    """Return a default plan's batch, and the mean seconds of its step, its loading and its loss terms.

    The terms' share runs from the network's output until the gradient arrives there.
    """
    from ignite.engine import Events
    from monai.engines import IterationEvents

    from monai_weaksup.bundle import TrainingRun
    from monai_weaksup.data import Capacity, make_plan
    from monai_weaksup.workflows.train import open_trainer

    run = TrainingRun(dataset.with_name("timed"), dataset)
    plan = make_plan(run.dataset, steps=_WARM_UP + _TIMED, capacity=Capacity.of_cpu(2 * minutes))
    trainer, times = open_trainer(run, plan, {"train#handlers": []}), defaultdict(list)

    def note(moment: object) -> None:
        times[moment].append(getattr(time, clock)())

    def watch_gradient(network: object, inputs: object, logits: object) -> None:
        logits.register_hook(lambda gradient: note("gradient"))

    start, loaded, end = Events.GET_BATCH_STARTED, Events.GET_BATCH_COMPLETED, Events.ITERATION_COMPLETED
    for event in (start, loaded, IterationEvents.FORWARD_COMPLETED, end):
        trainer.add_event_handler(event, note, event)
    trainer.network.register_forward_hook(watch_gradient)
    trainer.run()

    def mean(first: object, last: object) -> float:
        spans = [b - a for a, b in zip(times[first], times[last], strict=True)]
        return statistics.mean(spans[_WARM_UP:])

    batch = f"{plan.schedule.batch_size} of {'x'.join(map(str, plan.schedule.patch_size))}"
    return batch, mean(start, end), mean(start, loaded), mean(IterationEvents.FORWARD_COMPLETED, "gradient")
