"""The one training loop."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from ignite.utils import convert_tensor
from monai.engines import IterationEvents, SupervisedTrainer
from monai.inferers import Inferer
from torch import nn
from torch.utils.data import Sampler

from monai_weaksup.engines.methods.base import TrainingMethod
from monai_weaksup.engines.ranks import rank
from monai_weaksup.errors import InputError
from monai_weaksup.losses import Context, Objective
from monai_weaksup.ops.devices import autocast, channels_last, place_network
from monai_weaksup.plan import Plan

STEPS_PER_EPOCH = 50
_WARM_UP = 0.05
_COOL_DOWN = 0.6
_METHOD_STREAM = 1  # Sets the random numbers of methods apart from those of batches.


class StepSampler(Sampler[int]):
    """Count the steps that are still to be taken, for a data set that holds one batch per step.

    Args:
        steps: The steps of the whole training.

    Attributes:
        taken: The steps to skip. `ObjectiveTrainer` sets it whenever it starts, so that a resumed run or a
            further federated round gets the batches that are due.
    """

    def __init__(self, steps: int) -> None:
        self.steps, self.taken = steps, 0

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.taken, self.steps))

    def __len__(self) -> int:
        return self.steps - self.taken


class ObjectiveTrainer(SupervisedTrainer):
    """Minimise an `Objective` for the plan's number of steps.

    The learning rate rises over the first 5% of the steps and falls linearly to zero over the last 60%.
    An epoch is only the interval at which handlers log. Each iteration's output holds the total as
    `loss` and each term's value under `terms`.

    Schedules go by the step. So they carry on when `run` is called again with more epochs, as in the rounds
    of federated training, and after `restore`. With a `StepSampler` the batches do too.

    Args:
        device: Where to train.
        plan: Gives the steps, precision and spacing.
        train_data_loader: Yields batches like those of `TrainingBatches`. Only `image` is required.
        network: The network.
        optimizer: Its optimiser. The learning rate that it comes with is the peak.
        objective: What to minimise.
        methods: Each may change the batch, and how the output is scored.
        max_epochs: Stops the run earlier than the plan would, without changing any schedule.
        inferer: Runs the network on a batch.
        train_handlers: MONAI handlers.

    Attributes:
        remembered: The objects whose state a snapshot holds, by name. Others may be added.
        schedule: Gives the progress, from 0 to 1, at a step.

    Raises:
        FloatingPointError: At the end of an epoch, if the loss is not finite. It names the terms.
    """

    def __init__(
        self,
        *,
        device: torch.device | str,
        plan: Plan,
        train_data_loader: Iterable,
        network: nn.Module,
        optimizer: torch.optim.Optimizer,
        objective: Objective,
        methods: Sequence[TrainingMethod] = (),
        max_epochs: int | None = None,
        inferer: Inferer | None = None,
        train_handlers: Sequence | None = None,
    ) -> None:
        super().__init__(
            device=device,
            max_epochs=max_epochs or math.ceil(plan.schedule.steps / STEPS_PER_EPOCH),
            epoch_length=min(STEPS_PER_EPOCH, plan.schedule.steps),
            train_data_loader=train_data_loader,
            network=place_network(network, device),
            optimizer=optimizer,
            loss_function=objective.to(device),
            inferer=inferer,
            train_handlers=train_handlers,
            decollate=False,
        )
        self.plan = plan
        self.schedule: Callable[[int], float] = lambda step: (step - 0.5) / plan.schedule.steps
        self.remembered: dict[str, Any] = {"network": network, "optimizer": optimizer, "objective": objective}
        self.methods = list(methods)
        for index, method in enumerate(self.methods):
            self.remembered[f"method {index}"] = method.to(device)
            if parameters := [parameter for parameter in method.parameters() if parameter.requires_grad]:
                optimizer.add_param_group({"params": parameters})
            method.attach(self)
        self.peak_rates = [group["lr"] for group in optimizer.param_groups]
        self.add_event_handler(
            Events.ITERATION_COMPLETED(lambda _, step: step >= plan.schedule.steps), self.terminate
        )
        self.add_event_handler(Events.EPOCH_COMPLETED | Events.TERMINATE, self.require_finite_loss)

    def run(self) -> None:  # type: ignore[override]
        """Take the steps that are left, up to the end of epoch `state.max_epochs`.

        Raises:
            InputError: None is left.
        """
        if self.state.iteration >= self.plan.schedule.steps:
            raise InputError(
                f"All {self.plan.schedule.steps} planned steps are taken. Plan {STEPS_PER_EPOCH} for each "
                "epoch of each round."
            )
        if isinstance(sampler := getattr(self.data_loader, "sampler", None), StepSampler):
            sampler.taken = self.state.iteration
        super().run()

    def snapshot(self) -> dict[str, Any]:
        """Return all that it takes to carry on after the last step, as tensors and plain values."""
        parts = {name: part.state_dict() for name, part in self.remembered.items()}
        return {"step": self.state.iteration, "random": torch.get_rng_state(), "parts": parts}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        """Go to where a trainer with the same arguments was at its `snapshot`."""
        for name, part in self.remembered.items():
            part.load_state_dict(snapshot["parts"][name])
        torch.set_rng_state(snapshot["random"])
        self.state.iteration = snapshot["step"]
        self.state.epoch = self.state.iteration // self.state.epoch_length

    def require_finite_loss(self) -> None:
        """Raise `FloatingPointError` if a term of the last step is not finite. This waits for a GPU."""
        if broken := [name for name, value in self.state.output["terms"].items() if not value.isfinite()]:
            raise FloatingPointError(f"Not finite at step {self.state.iteration}: {', '.join(broken)}.")

    def _iteration(self, engine: SupervisedTrainer, batchdata: dict[str, Any]) -> dict[str, Any]:
        device, progress = self.state.device, self.schedule(self.state.iteration)
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["lr"] = peak * max(min(progress / _WARM_UP, 1, (1 - progress) / _COOL_DOWN), 0)
        # Boxes stay on the CPU, where their geometry is worked out.
        arrays = {key: value for key, value in batchdata.items() if key != "boxes"}
        batch: Any = convert_tensor(arrays, device, non_blocking=True)
        batch["progress"] = progress
        batch["rng"] = np.random.default_rng(
            [self.plan.schedule.seed, self.state.iteration, rank(), _METHOD_STREAM]
        )
        with torch.no_grad():
            for method in self.methods:
                batch = method.prepare(batch)

        self.network.train()
        self.optimizer.zero_grad()
        with autocast(device, _safe_precision(self.plan, batch["image"])):
            logits = self.inferer(channels_last(batch["image"]), self.network)
        self.fire_event(IterationEvents.FORWARD_COMPLETED)
        context = Context(
            # Losses work on whole planes of one class, which are slow to reach with channels last.
            logits.to(torch.float32, memory_format=torch.contiguous_format, copy=True),
            image=batch.get("guide", batch["image"]),
            target=batch.get("label"),
            propagated=batch.get("propagated"),
            unknown=batch.get("unknown"),
            undrawn=batch.get("undrawn"),
            mask=batch.get("mask"),
            spacing=self.plan.preprocessing.spacing,
            progress=progress,
            trust=batch.get("trust"),
            affine=batch.get("affine"),
            bounds=batch.get("bounds"),
            whole=batch.get("whole"),
            boxes=batchdata.get("boxes"),
        )
        score = self.loss_function
        for method in self.methods:
            score = partial(method.score, batch=batch, rest=score)
        loss, terms = score(context)
        self.state.output = {"loss": loss.detach(), "terms": terms}
        self.fire_event(IterationEvents.LOSS_COMPLETED)
        loss.backward()
        self.fire_event(IterationEvents.BACKWARD_COMPLETED)
        self.optimizer.step()
        self.fire_event(IterationEvents.MODEL_COMPLETED)
        return self.state.output


def _safe_precision(plan: Plan, images: torch.Tensor) -> str:
    """Avoid bfloat16 where a CPU gets a kernel's gradient wrong: if it is deeper than its feature map."""
    is_shallow = images.shape[2] < plan.network.kernel_depth
    return "float32" if is_shallow and images.device.type == "cpu" else plan.schedule.precision
