"""From a dataset file to a trained bundle."""

from __future__ import annotations

import itertools
import secrets
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from monai_weaksup.bundle.ancestors import read_ancestor
from monai_weaksup.bundle.destination import check_destination
from monai_weaksup.bundle.edits import forget_bundle, record_bundle
from monai_weaksup.bundle.files import (
    METADATA,
    check_format,
    copy_files,
    copy_template,
    run_folder,
    write_plan,
)
from monai_weaksup.bundle.quiet import silenced
from monai_weaksup.bundle.training import sole_training
from monai_weaksup.data import (
    Capacity,
    DatasetSpec,
    TrainingBatches,
    load_dataset,
    make_plan,
    unannotated_cases,
)
from monai_weaksup.data.audit.dataset import Audit
from monai_weaksup.data.planning.hold_out import hold_out_patients
from monai_weaksup.data.planning.rules import DEFAULT_MINUTES
from monai_weaksup.engines.handlers import TermHistory
from monai_weaksup.engines.methods.catalogue import Ancestor
from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path
from monai_weaksup.ops.devices import choose_device
from monai_weaksup.plan import Plan
from monai_weaksup.workflows.budget import check_budget, steps_until
from monai_weaksup.workflows.check import check_before_training
from monai_weaksup.workflows.independence import TRAINED_SCANS, describe_independence
from monai_weaksup.workflows.progress import Progress, silent
from monai_weaksup.workflows.training_report import reporting_seconds, write_training_report
from monai_weaksup.workflows.unfinished import UnfinishedRun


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
    check_budget(minutes, steps, seed)
    minutes = None if steps else minutes or DEFAULT_MINUTES
    out, device, unpaired = Path(out).resolve(), choose_device(device), list[str]()
    spec = load_dataset(dataset, on_unpaired=unpaired.append)
    spec = spec if hold_out is None else hold_out_patients(spec, hold_out, seed=seed)
    ancestors = _read_ancestors(out, source=source, teacher=teacher)
    lineage = {role: ancestor.fingerprint for role, ancestor in ancestors.items()}
    run = UnfinishedRun(out, spec, (minutes and float(minutes), steps, seed, device.type, lineage))
    _check_destination(out, run, overwrite)
    with sole_training(out), _plain_errors():
        if run.is_displacing:
            warnings.warn(
                f"The unfinished training of {out} had other data or options, so this one starts afresh.",
                stacklevel=2,
            )
        capacity, recorded = Capacity.of(device, minutes), run.plan
        fresh = partial(
            make_plan,
            device=device,
            steps=steps or 10**6,
            seed=seed,
            capacity=capacity,
            source=ancestors["source"].plan if source else None,
            teacher=ancestors["teacher"].plan if teacher else None,
        )
        audit = check_before_training(
            spec, unpaired, lambda dataset: recorded or fresh(dataset), run_folder(out), minutes, progress
        )
        plan = audit.require_plan()
        if not run.is_trained:
            deadline = None if minutes is None or recorded else started + 60 * minutes
            options = {"device": device, "run_dir": run_folder(out), **ancestors}
            plan = _fit(run, spec, audit, options, deadline, progress)
        _deliver(run, out, overwrite)
        independence = describe_independence(spec, [Path(root) for root in (source, teacher) if root])
        write_training_report(
            out, spec, audit, run.read_history(), independence, device=device, progress=progress
        )
        run.discard()
    return plan


def _fit(
    run: UnfinishedRun,
    spec: DatasetSpec,
    audit: Audit,
    options: dict[str, Any],
    deadline: float | None,
    progress: Progress,
) -> Plan:
    """Train the run's bundle by the audit's plan, or for as many steps as fit before a `deadline`."""
    plan, done = audit.require_plan(), itertools.count(1)
    batches = TrainingBatches(
        spec.cases, spec.classes, plan, run.cache_dir, unannotated=unannotated_cases(spec, plan)
    )
    cases = [*batches.data, *batches.unannotated.cases]
    with atomic_path(options["run_dir"] / TRAINED_SCANS) as listing:
        listing.write_text("".join(f"{case.image}\n" for case in cases), "utf-8")
    batches.prepare(lambda: progress("Preparing scans", next(done), len(cases)))
    run.forget_bundle()
    copy_template("constrained_unet" if batches.is_constrained else "scribble_unet", run.bundle)
    # Paths stay `Path`s, since MONAI reads `#` and `@` in strings as syntax.
    options = options | {"dataset_spec": spec, "cache_dir": run.cache_dir, "train#dataset": batches}
    if deadline is not None:
        trial = _open(run.bundle, plan, options | {"train#handlers": [], "run_dir": run.bundle.parent})
        steps = steps_until(deadline, trial.trainer, batches.period, partial(reporting_seconds, audit, plan))
        plan = batches.plan = plan.with_schedule(steps=steps)
    run.begin(plan)

    workflow = _open(run.bundle, plan, options)
    workflow.trainer.add_event_handler(
        Events.ITERATION_COMPLETED,
        lambda trainer: progress("Training", trainer.state.iteration, plan.schedule.steps),
    )
    history = workflow.trainer.remembered["history"] = TermHistory()
    history.attach(workflow.trainer)
    workflow.run()
    run.end(history)
    return plan


def _read_ancestors(out: Path, **roots: Path | str | None) -> dict[str, Ancestor]:
    if any(root and Path(root).resolve() == out for root in roots.values()):
        raise InputError(f"{out} is the model to build on, and would be lost. Choose another place.")
    return {role: ancestor for role, root in roots.items() if (ancestor := read_ancestor(root))}


def _deliver(run: UnfinishedRun, out: Path, overwrite: bool) -> None:
    try:
        _check_destination(out, run, overwrite)  # Training takes long enough for something to have appeared.
    except InputError as error:
        rescued = run_folder(out) / f"rescued-{secrets.token_hex(4)}" / "model"
        rescued.parent.mkdir()
        run.bundle.rename(rescued)
        run.discard()
        raise InputError(f"{error} The new model is in {rescued}.") from error
    forget_bundle(out)
    copy_files(run.bundle, out)
    record_bundle(out)


def _check_destination(out: Path, run: UnfinishedRun, overwrite: bool) -> None:
    if run.is_being_delivered:
        return
    if (out / METADATA).exists():
        try:
            check_format(out)
        except InputError as error:
            raise InputError(f"{out} exists and is not a model of ours. Choose another place.") from error
    check_destination(out, overwrite)


def _open(bundle: Path, plan: Plan, options: dict[str, Any]) -> ConfigWorkflow:
    """Fill `plan` into the bundle, and return its training workflow."""
    write_plan(bundle, plan)
    with silenced(ConfigWorkflow.__module__):  # It would warn that we leave logging alone.
        config = str(bundle / "configs" / "train.json")
        workflow = ConfigWorkflow(config, logging_file=False, bundle_root=bundle, **options)
    workflow.initialize()
    return workflow


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Dig out the errors meant for users, which MONAI's workflows wrap in their own."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__cause__, InputError | FloatingPointError | OSError):
            raise error.__cause__ from None
        raise
