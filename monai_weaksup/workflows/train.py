"""From a dataset file to a trained bundle."""

from __future__ import annotations

import itertools
import math
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from monai_weaksup.bundle.files import (
    check_format,
    copy_files,
    copy_template,
    refuse_stale,
    run_folder,
    write_plan,
)
from monai_weaksup.bundle.quiet import silenced
from monai_weaksup.bundle.training import sole_training
from monai_weaksup.data import Capacity, DatasetSpec, Plan, TrainingBatches, load_dataset, make_plan
from monai_weaksup.data.audit import Audit
from monai_weaksup.data.planning import DEFAULT_MINUTES
from monai_weaksup.data.split import hold_out_patients
from monai_weaksup.engines.handlers import TermHistory
from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path, refuse_existing
from monai_weaksup.ops.devices import choose_device
from monai_weaksup.workflows.check import check_before_training
from monai_weaksup.workflows.progress import Progress, silent
from monai_weaksup.workflows.training_report import reporting_seconds, write_training_report
from monai_weaksup.workflows.unfinished import UnfinishedRun

_FEWEST_STEPS = 20
_WARM_UP_STEPS = 3  # These compile kernels and choose algorithms, so they are not timed.
_SAVING_SECONDS = 2
_SAFETY = 0.96  # Later steps may be a little slower than the timed ones.


def train(
    dataset: Path | str,
    *,
    out: Path | str,
    minutes: float | None = None,
    steps: int | None = None,
    hold_out: float | None = None,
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
        hold_out: The share of the annotated patients to validate on, instead of training on them.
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
    _check_budget(minutes, steps, seed)
    minutes = None if steps else minutes or DEFAULT_MINUTES
    out, device, unpaired = Path(out).resolve(), choose_device(device), list[str]()
    spec = load_dataset(dataset, on_unpaired=unpaired.append)
    spec = spec if hold_out is None else hold_out_patients(spec, hold_out, seed=seed)
    run = UnfinishedRun(out, spec, (minutes and float(minutes), steps, seed, device.type))
    _check_destination(out, run, overwrite)
    with sole_training(out):
        if run.is_displacing:
            warnings.warn(
                f"The unfinished training of {out} had other data or options, so this one starts afresh.",
                stacklevel=2,
            )
        capacity, recorded = Capacity.of(device, minutes), run.plan
        fresh = partial(make_plan, device=device, steps=steps or 10**6, seed=seed, capacity=capacity)
        audit = check_before_training(
            spec, unpaired, lambda dataset: recorded or fresh(dataset), run_folder(out), minutes, progress
        )
        plan = audit.require_plan()
        if not run.is_trained:
            deadline = None if minutes is None or recorded else started + 60 * minutes
            plan = _fit(run, spec, audit, run_folder(out), device, deadline, progress)
        _deliver(run, out, overwrite)
        write_training_report(out, spec, audit, run.read_history(), device=device, progress=progress)
        run.discard()
    return plan


def _fit(
    run: UnfinishedRun,
    spec: DatasetSpec,
    audit: Audit,
    run_dir: Path,
    device: torch.device,
    deadline: float | None,
    progress: Progress,
) -> Plan:
    """Train the run's bundle by the audit's plan, or for as many steps as fit before a `deadline`."""
    with atomic_path(run_dir / "cases.txt") as cases:
        cases.write_text("".join(f"{case.image}\n" for case in spec.cases if case.is_supervised), "utf-8")
    plan = audit.require_plan()
    done, batches = itertools.count(1), TrainingBatches(spec.cases, spec.classes, plan, run.cache_dir)
    batches.prepare(lambda: progress("Preparing scans", next(done), len(batches.data)))
    run.forget_bundle()
    copy_template("constrained_unet" if batches.is_constrained else "scribble_unet", run.bundle)
    # Paths stay `Path`s, since MONAI reads `#` and `@` in strings as syntax.
    options = {"dataset_spec": spec, "device": device, "run_dir": run_dir, "cache_dir": run.cache_dir}
    if deadline is not None:
        trial = _open(run.bundle, plan, options | {"train#handlers": [], "train#dataset": batches})
        plan = replace(plan, steps=_steps_until(deadline, trial, partial(reporting_seconds, audit, plan)))
    run.begin(plan)

    workflow = _open(run.bundle, plan, options)
    workflow.trainer.add_event_handler(
        Events.ITERATION_COMPLETED, lambda trainer: progress("Training", trainer.state.iteration, plan.steps)
    )
    history = workflow.trainer.remembered["history"] = TermHistory()
    history.attach(workflow.trainer)
    _run(workflow)
    run.end(history)
    return plan


def _deliver(run: UnfinishedRun, out: Path, overwrite: bool) -> None:
    try:
        _check_destination(out, run, overwrite)  # Training takes long enough for something to have appeared.
    except InputError as error:
        rescued = run.bundle.rename(mkdtemp(prefix="rescued-", dir=run_folder(out)) / Path("model"))
        run.discard()
        raise InputError(f"{error} The new model is in {rescued}.") from error
    copy_files(run.bundle, out)


def _check_budget(minutes: float | None, steps: int | None, seed: int) -> None:
    if minutes is not None and steps is not None:
        raise InputError("Give either minutes or steps, not both.")
    for name, value in (("minutes", minutes), ("steps", steps)):
        if value is not None and not 0 < value < math.inf:
            raise InputError(f"The number of {name} must be above 0, got {value}.")
    if not 0 <= seed < 2**32:
        raise InputError(f"The seed must be from 0 to {2**32 - 1}, got {seed}.")


def _check_destination(out: Path, run: UnfinishedRun, overwrite: bool) -> None:
    if not out.exists() or run.is_being_delivered or (out.is_dir() and not _holds_files(out)):
        return
    try:
        check_format(out)
    except InputError as error:
        raise InputError(f"{out} already exists and is not a model of ours. Choose another place.") from error
    refuse_existing([out], overwrite)
    refuse_stale(out)


def _holds_files(folder: Path) -> bool:
    """Tell whether there is more than hidden files and empty folders, which a killed copy may leave."""
    entries = (path for path in folder.iterdir() if not path.name.startswith("."))
    return any(not path.is_dir() or _holds_files(path) for path in entries)


def _open(bundle: Path, plan: Plan, options: dict[str, Any]) -> ConfigWorkflow:
    """Fill `plan` into the bundle, and return its training workflow."""
    write_plan(bundle, plan)
    with silenced(ConfigWorkflow.__module__):  # It would warn that we leave logging alone.
        config = str(bundle / "configs" / "train.json")
        workflow = ConfigWorkflow(config, logging_file=False, bundle_root=bundle, **options)
    workflow.initialize()
    return workflow


def _run(workflow: ConfigWorkflow) -> None:
    """Run a workflow, and dig out the errors meant for users, which MONAI wraps in its own."""
    try:
        workflow.run()
    except RuntimeError as error:
        if isinstance(error.__cause__, InputError | FloatingPointError | OSError):
            raise error.__cause__ from None
        raise


def _steps_until(deadline: float, trial: ConfigWorkflow, reserve: Callable[[float], float]) -> int:
    """Time a few steps of a workflow that is then thrown away, and return how many fit before `deadline`.

    `reserve` gives the seconds to leave for the report, from those that a step takes.
    """
    trial_seconds = min(0.02 * (deadline - time.monotonic()), 8)
    ends: list[float] = []

    def record() -> None:
        float(trial.trainer.state.output["loss"])  # Waits for a GPU to catch up.
        ends.append(time.monotonic())
        timed = ends[_WARM_UP_STEPS - 1 :]
        is_fair = len(timed) > _WARM_UP_STEPS and (len(timed) - 1) % trial.train_dataset.period == 0
        if is_fair and timed[-1] - timed[0] > trial_seconds:
            trial.trainer.terminate()

    trial.trainer.add_event_handler(Events.ITERATION_COMPLETED, record)
    trial.trainer.run()
    seconds_per_step = (ends[-1] - ends[_WARM_UP_STEPS - 1]) / (len(ends) - _WARM_UP_STEPS)
    seconds_left = deadline - time.monotonic() - _SAVING_SECONDS - reserve(seconds_per_step)
    steps = int(_SAFETY * seconds_left / seconds_per_step)
    if steps < _FEWEST_STEPS:
        warnings.warn(
            f"Preparing the scans used up the time, so the model gets only {_FEWEST_STEPS} steps and will be "
            "poor. Allow more minutes.",
            stacklevel=3,
        )
    return max(steps, _FEWEST_STEPS)
