"""One training of one bundle, with all the plumbing that `weaksup train` and the bundle CLI share."""

from __future__ import annotations

import json
import shutil
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from torch import nn

from monai_weaksup import __version__
from monai_weaksup.bundle.ancestors import read_ancestor
from monai_weaksup.bundle.destination import check_untrained, record_bundle, sole_writer
from monai_weaksup.bundle.files import FORMAT_VERSION, run_folder
from monai_weaksup.bundle.overrides import adopt_network, describe_recipe, read_architecture, require_planned
from monai_weaksup.bundle.trained import save_trained
from monai_weaksup.data import DatasetSpec, TrainingBatches, load_dataset, make_plan
from monai_weaksup.data.planning.network import as_stored, with_network
from monai_weaksup.data.planning.unannotated import unannotated_cases
from monai_weaksup.engines import ObjectiveTrainer, StepSampler, TrainingMethod, make_methods
from monai_weaksup.engines.checkpoints import resume_and_checkpoint
from monai_weaksup.engines.handlers import TermHistory
from monai_weaksup.engines.ranks import rank, rank_count, unwrapped
from monai_weaksup.io import atomic_path, read_json
from monai_weaksup.io.receipts import fingerprint
from monai_weaksup.plan import Measured, Plan, read_plan

_UNFINISHED = "unfinished"
_RELEASE = f"{__version__}-format-{FORMAT_VERSION}"
_PLAN, _CHECKPOINT = "plan.json", "checkpoint.pt"


class TrainingRun:
    """A training that carries on where it was killed. A train config holds it under the id `training`.

    Until it succeeds, its work lies in `<root>.run/unfinished`, in a folder that is named after the data and
    the recipe. So other data or options never resume this run, nor destroy it before they have succeeded.

    Args:
        root: The bundle that is to get the weights.
        dataset: The data set, or its file. Without one, a config can be inspected but not run.
        device: Where to train.
        source_dir: A trained bundle to fine-tune.
        teacher_dir: A trained bundle to learn from.
        architecture: A network in place of the plan's, as the dataset file's `network` states one.
        cache_dir: Where the prepared scans go, and stay. By default they are part of the unfinished work.
        recipe: Whatever else shapes the model. `run` reads it off the trainer.

    Attributes:
        history: The course of the loss, from the first step on.

    Raises:
        InputError: The dataset file or one of those bundles is unusable.
    """

    def __init__(
        self,
        root: Path | str,
        dataset: DatasetSpec | Path | str | None,
        *,
        device: torch.device | str = "cpu",
        source_dir: Path | str | None = None,
        teacher_dir: Path | str | None = None,
        architecture: Mapping[str, Any] | str | None = None,
        cache_dir: Path | str | None = None,
        recipe: object = None,
    ) -> None:
        self.root, self.device = Path(root).resolve(), torch.device(device)
        self.dataset = load_dataset(dataset) if isinstance(dataset, Path | str) else dataset
        self.source, self.teacher = read_ancestor(source_dir), read_ancestor(teacher_dir)
        self.architecture, self.recipe = read_architecture(architecture), recipe
        self.history = TermHistory()
        self._unfinished = run_folder(root) / _UNFINISHED
        self._cache = Path(cache_dir or self._unfinished) / _RELEASE / "cases"
        self._batches: TrainingBatches | None = None
        stamps = [case.stamps for case in self.dataset.cases] if self.dataset else []
        lineage = [ancestor and ancestor.fingerprint for ancestor in (self.source, self.teacher)]
        self._inputs = (self.dataset, stamps, lineage, self.device.type)

    @property
    def folder(self) -> Path:
        """Where this run keeps its plan and its checkpoint."""
        return self._unfinished / _RELEASE / fingerprint(self._inputs, rank_count(), self.recipe)

    @property
    def begun_plan(self) -> Plan | None:
        """The plan that an earlier call began to follow, if this run is being resumed."""
        return read_plan(**read_json(self.folder / _PLAN)) if (self.folder / _PLAN).exists() else None

    @property
    def plan_options(self) -> dict[str, Any]:
        """What `make_plan` needs to know of this run, beside its data and its length."""
        return {
            "device": self.device,
            "source": self.source.plan if self.source else None,
            "teacher": self.teacher.plan if self.teacher else None,
        }

    def make_plan(self, *, steps: int, seed: int) -> Plan:
        """Return the data set's plan, or without a data set the example."""
        if self.dataset is None:
            return Plan()
        dataset = self.dataset
        if self.architecture:
            dataset = replace(
                dataset, choices=dataset.choices.model_copy(update={"network": self.architecture})
            )
        return make_plan(dataset, steps=steps, seed=seed, **self.plan_options)

    def with_architecture(self, plan: Plan) -> Plan:
        """Return the plan with the network of `architecture`. A trained bundle's plan may have another."""
        own = {"_target_": plan.network.short_name, **as_stored(plan.network.arguments)}
        if self.architecture is None or own | self.architecture == own:
            return plan
        return with_network(plan, self.architecture)

    def make_batches(self, plan: Plan, network: nn.Module) -> TrainingBatches:
        """Return the prepared batches. Their plan describes `network`, which a config may have replaced.

        Raises:
            InputError: A case is unusable, or the network is not one that a bundle can store.
        """
        return self.prepare(adopt_network(self.with_architecture(plan), network))

    def make_sampler(self, plan: Plan) -> StepSampler:
        """Return the sampler that skips the batches of the steps that are taken."""
        return StepSampler(plan.schedule.steps)

    def make_methods(self, network: nn.Module, batches: TrainingBatches, out: Path) -> list[TrainingMethod]:
        """Build the methods that the plan of `batches` names. They write what they find to `out`."""
        return make_methods(network, batches, out, source=self.source, teacher=self.teacher)

    def prepare(self, plan: Plan, on_case: Callable[[int], object] = lambda total: None) -> TrainingBatches:
        """Put the cases on the plan's grid, calling `on_case` with their number after each.

        It is done once. A later call can only change the plan's schedule, such as its steps.

        Raises:
            InputError: A case is unusable, or the disk is full.
        """
        cache = self._cache
        if self.dataset is None:
            return TrainingBatches([], plan.classes, plan, cache)
        if self._batches is None:
            unannotated = unannotated_cases(self.dataset, plan)
            batches = TrainingBatches(
                self.dataset.cases, self.dataset.classes, plan, cache, rank(), unannotated
            )
            with FileLock(cache.with_suffix(".lock")):  # The first rank to arrive prepares the cases for all.
                batches.prepare(lambda: on_case(len(batches.data) + len(unannotated)))
            self._batches = batches
        self._batches.plan = plan
        return self._batches

    def fit(self, trainer: ObjectiveTrainer) -> None:
        """Take the steps that are left after the last checkpoint, and renew that as they go."""
        if rank() == 0 and self.begun_plan is None:
            self._warn_of_other_runs()
            with atomic_path(self.folder / _PLAN) as temporary:
                temporary.write_text(json.dumps(asdict(trainer.plan)), "utf-8")
        trainer.remembered["history"] = self.history
        self.history.attach(trainer)
        resume_and_checkpoint(trainer, self.folder / _CHECKPOINT)
        if trainer.state.iteration < trainer.plan.schedule.steps:
            trainer.run()

    def discard(self) -> None:
        """Delete the prepared scans and the checkpoints of all runs for this bundle."""
        shutil.rmtree(self._unfinished / _RELEASE / "cases", ignore_errors=True)  # This takes the longest.
        shutil.rmtree(self._unfinished, ignore_errors=True)

    def check(self, overwrite: bool) -> None:
        """Raise `InputError` if `run` could not store its result, before time is spent on the scans."""
        if rank() == 0:
            with sole_writer(self.root):
                pass
        check_untrained(self.root, overwrite)

    def run(self, trainer: ObjectiveTrainer, batches: TrainingBatches, overwrite: bool) -> None:
        """Train for the bundle CLI, and store the result in the bundle itself.

        Raises:
            InputError: The bundle has weights or is being trained, there are no cases, or the disk is full.
        """
        with sole_writer(self.root) if rank() == 0 else nullcontext():
            check_untrained(self.root, overwrite)
            batches.prepare()
            require_planned(trainer, batches.plan)
            followed = replace(trainer.plan, measured=Measured(), corrections=())  # Those are results.
            self.recipe = (json.dumps(asdict(followed)), describe_recipe(trainer))
            self.fit(trainer)
            if rank() == 0:
                save_trained(self.root, unwrapped(trainer.network), batches)
                record_bundle(self.root)

    def finalize(self) -> None:
        """End a workflow of the bundle CLI with `discard`, unless another training is running."""
        if rank() == 0:
            with sole_writer(self.root):
                self.discard()

    def _warn_of_other_runs(self) -> None:
        if any(path.name != _RELEASE for path in self._unfinished.glob("*")):
            reason = "was begun by another release of monai_weaksup"
        elif any(self._unfinished.glob(f"{_RELEASE}/*/{_PLAN}")):
            reason = "had other data or options"
        else:
            return
        warnings.warn(
            f"The unfinished training of {self.root} {reason}, so this one starts afresh.", stacklevel=3
        )
