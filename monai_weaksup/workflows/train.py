"""From a dataset file to a trained bundle."""

from __future__ import annotations

import itertools
import time
from pathlib import Path

import torch
from ignite.engine import Events
from monai.bundle import ConfigParser

from monai_weaksup.bundle import TrainingRun, run_folder
from monai_weaksup.bundle.delivery import check_place, deliver
from monai_weaksup.bundle.destination import sole_writer
from monai_weaksup.bundle.files import TEMPLATE, TRAIN_CONFIG
from monai_weaksup.data import Capacity, TrainingBatches, load_dataset
from monai_weaksup.data.planning.hold_out import hold_out_patients
from monai_weaksup.engines import ObjectiveTrainer
from monai_weaksup.errors import InputError
from monai_weaksup.io import read_json
from monai_weaksup.ops.devices import choose_device
from monai_weaksup.plan import Plan
from monai_weaksup.workflows.budget import choose_minutes, steps_within
from monai_weaksup.workflows.check import check_before_training, plan_despite_errors
from monai_weaksup.workflows.independence import describe_independence, list_trained_scans
from monai_weaksup.workflows.progress import Progress, silent
from monai_weaksup.workflows.training_report import write_training_report

_ENOUGH_STEPS = 10**6  # What a plan has until its steps are timed.


def train(
    dataset: Path | str,
    *,
    out: Path | str,
    minutes: float | None = None,
    steps: int | None = None,
    hold_out: float | None = None,
    source: Path | str | None = None,
    teacher: Path | str | None = None,
    seed: int = 0,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    started: float | None = None,
) -> Plan:
    """Train a 3D U-Net on whatever the dataset file has annotated, and store it as a MONAI bundle.

    The data set is checked first. That check, a report and TensorBoard logs go to the folder `<out>.run`,
    so that the bundle itself is safe to share.

    A call that was interrupted carries on from its last checkpoint when it is repeated with the same files
    and options. It keeps the plan and the step count that it began with.

    Args:
        dataset: The dataset file.
        out: The folder of the new bundle.
        minutes: The budget for the whole call. A few timed steps turn it into a step count, which the
            bundle records. It is 10 unless `steps` is given.
        steps: Train for this many steps instead.
        hold_out: About which share of the annotated patients to validate on, instead of training on them.
        source: A trained bundle to fine-tune, which `--from` names. Its classes may differ.
        teacher: A trained bundle to distil into a network of half its width.
        seed: Seeds the weights, the sampling and the choice of those patients.
        device: Where to train. None prefers a GPU.
        overwrite: Replace the files of a bundle at `out`, once the new one is complete. Other files stay.
        progress: Told of each prepared case and each step.
        started: The `time.monotonic()` from which the budget counts, if that is earlier than the call.

    Returns:
        The plan that was followed.

    Raises:
        InputError: An argument is wrong, or files are. It names all of those. Or another training is
            writing to `out`.
    """
    started = time.monotonic() if started is None else started
    minutes, device = choose_minutes(minutes, steps), choose_device(device)
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed must be from 0 to {2**32 - 1}, got {seed}.")

    # Load.
    errors: list[str] = []
    spec = load_dataset(dataset, on_unpaired=errors.append)
    if hold_out is not None:
        spec = hold_out_patients(spec, hold_out, seed=seed)
    ancestors = [Path(root).resolve() for root in (source, teacher) if root]
    if Path(out).resolve() in ancestors:
        raise InputError(f"{out} is the model to build on, and would be lost. Choose another place.")
    recipe = (minutes, steps, seed)
    run = TrainingRun(out, spec, device=device, source_dir=source, teacher_dir=teacher, recipe=recipe)
    check_place(run, overwrite)

    with sole_writer(run.root):
        # Plan, and check.
        size = {"steps": steps or _ENOUGH_STEPS, "capacity": Capacity.of(device, minutes)}
        plan = run.begun_plan or plan_despite_errors(spec, errors, seed=seed, **size, **run.plan_options)
        audit = check_before_training(spec, plan, errors, run_folder(out), minutes, progress)
        plan = audit.require_plan()

        # Prepare the scans, and see how many steps the time allows.
        batches = _prepare(run, plan, progress)
        if minutes and not run.begun_plan:
            trial = open_trainer(run, plan, {"train#handlers": [], "run_dir": run.folder})
            steps = steps_within(minutes, started, trial, batches.period, validates=bool(spec.validation))
            plan = plan.with_schedule(steps=steps)

        # Train, save and report.
        trainer = _train(run, plan, progress)
        deliver(run, trainer.network, batches, overwrite)
        independence = describe_independence(spec, ancestors)
        write_training_report(
            run.root, spec, audit, run.history, independence, device=device, progress=progress
        )
        run.discard()
    return plan


def open_trainer(run: TrainingRun, plan: Plan, overrides: dict[str, object]) -> ObjectiveTrainer:
    """Return the trainer that the template's train config builds for this run and plan."""
    config = ConfigParser(read_json(TEMPLATE / TRAIN_CONFIG))
    # The path stays a `Path`, since MONAI reads `#` and `@` in strings as syntax.
    config.update({"bundle_root": run.root, "device": run.device, "training": run, "plan": plan, **overrides})
    torch.manual_seed(plan.schedule.seed)
    try:
        return config.get_parsed_content("train#trainer")
    except RuntimeError as error:  # MONAI wraps the errors that are meant for users in its own.
        if isinstance(error.__cause__, InputError | OSError):
            raise error.__cause__ from None
        raise


def _prepare(run: TrainingRun, plan: Plan, progress: Progress) -> TrainingBatches:
    done = itertools.count(1)
    batches = run.prepare(plan, lambda total: progress("Preparing scans", next(done), total))
    list_trained_scans(run.root, [*batches.data, *batches.unannotated.cases])
    return batches


def _train(run: TrainingRun, plan: Plan, progress: Progress) -> ObjectiveTrainer:
    trainer = open_trainer(run, plan, {})
    trainer.add_event_handler(
        Events.ITERATION_COMPLETED, lambda: progress("Training", trainer.state.iteration, plan.schedule.steps)
    )
    run.fit(trainer)
    return trainer
