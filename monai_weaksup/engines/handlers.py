"""Handlers for `ObjectiveTrainer`."""

from __future__ import annotations

import logging
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch.utils.tensorboard import SummaryWriter

from monai_weaksup.engines.ranks import rank
from monai_weaksup.engines.trainer import ObjectiveTrainer

logger = logging.getLogger(__name__)

_LOG_EVERY = 10
_CURVE_POINTS = 100


class TermLogger:
    """Write the loss, each of its terms and the learning rate for TensorBoard.

    Each epoch it also logs the step and the loss at level INFO.

    Args:
        log_dir: The folder for the event file, made when training starts.
    """

    def __init__(self, log_dir: Path | str) -> None:
        self.log_dir = log_dir

    def attach(self, engine: Engine) -> None:
        """Register with a trainer, unless another rank is the first."""
        if rank() > 0:
            return
        engine.add_event_handler(Events.STARTED, self._open)
        engine.add_event_handler(
            Events.ITERATION_COMPLETED(lambda _, step: step % _LOG_EVERY == 1), self._log
        )
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._report)
        engine.add_event_handler(Events.COMPLETED, self._close)

    def _open(self, trainer: ObjectiveTrainer) -> None:
        first = trainer.state.iteration + 1  # What a killed run logged from here on is about to be repeated.
        self._writer = SummaryWriter(str(self.log_dir), flush_secs=10, purge_step=first)

    def _log(self, trainer: ObjectiveTrainer) -> None:
        output = trainer.state.output
        scalars = {"loss/total": output["loss"], "learning_rate": trainer.optimizer.param_groups[0]["lr"]}
        scalars |= {name if "/" in name else f"loss/{name}": value for name, value in output["terms"].items()}
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, trainer.state.iteration)

    def _report(self, trainer: ObjectiveTrainer) -> None:
        state = trainer.state
        logger.info(
            "Step %d of %d: loss %.4f", state.iteration, trainer.plan.schedule.steps, state.output["loss"]
        )

    def _close(self) -> None:
        self._writer.close()


class TermHistory:
    """Keep the course of the loss and of each of its terms, as means over about 100 runs of steps.

    Attributes:
        curves: By name, each mean under the last step of its run. The loss itself is `"total"`.
        seconds: How long the steps have taken.
    """

    def __init__(self) -> None:
        self.curves: dict[str, dict[int, float]] = defaultdict(dict)
        self.seconds = 0.0
        self._pending: dict[str, list[torch.Tensor]] = defaultdict(list)

    def attach(self, engine: Engine) -> None:
        """Register with a trainer."""
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._record)

    def state_dict(self) -> dict[str, Any]:
        """Return the history so far, for a checkpoint."""
        return {"curves": dict(self.curves), "seconds": self.seconds, "pending": dict(self._pending)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Carry on from what `state_dict` returned."""
        self.curves, self._pending = defaultdict(dict, state["curves"]), defaultdict(list, state["pending"])
        self.seconds = state["seconds"]

    def _start(self) -> None:
        self._started = time.monotonic() - self.seconds

    def _record(self, trainer: ObjectiveTrainer) -> None:
        output, step, steps = trainer.state.output, trainer.state.iteration, trainer.plan.schedule.steps
        for name, value in {"total": output["loss"], **output["terms"]}.items():
            self._pending[name].append(value)
        # Values are read only now and then, because that makes the CPU wait for a GPU.
        if (steps - step) % max(steps // _CURVE_POINTS, 1) == 0:
            for name, values in self._pending.items():
                self.curves[name][step] = fmean(map(float, values))
            self._pending.clear()
            self.seconds = time.monotonic() - self._started
