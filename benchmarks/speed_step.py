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
    from monai.bundle import ConfigWorkflow
    from monai.engines import IterationEvents

    from monai_weaksup.bundle.files import copy_template, write_plan
    from monai_weaksup.bundle.quiet import silenced
    from monai_weaksup.data import Capacity, TrainingBatches, load_dataset, make_plan

    spec, root, cache = load_dataset(dataset), dataset.with_name("timed"), dataset.with_name("cache")
    plan = make_plan(spec, steps=_WARM_UP + _TIMED, capacity=Capacity.of_cpu(2 * minutes))
    batches = TrainingBatches(spec.cases, spec.classes, plan, cache)
    copy_template("constrained_unet" if batches.is_constrained else "scribble_unet", root)
    write_plan(root, plan)
    options = {"dataset_spec": spec, "device": "cpu", "train#dataset": batches, "train#handlers": []}
    with silenced(ConfigWorkflow.__module__):
        config = str(root / "configs" / "train.json")
        workflow = ConfigWorkflow(config, logging_file=False, bundle_root=root, **options)
    workflow.initialize()
    trainer, times = workflow.trainer, defaultdict(list)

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
