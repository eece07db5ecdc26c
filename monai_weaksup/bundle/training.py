"""What a bundle's train config runs: one training at a time, which carries on where it was killed."""

from __future__ import annotations

import json
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from pathlib import Path

from filelock import FileLock, Timeout
from torch import nn

from monai_weaksup.bundle.edits import record_bundle
from monai_weaksup.bundle.files import refuse_trained, run_folder, save_trained
from monai_weaksup.bundle.fingerprints import fingerprint
from monai_weaksup.data import TrainingBatches
from monai_weaksup.engines import ObjectiveTrainer
from monai_weaksup.engines.checkpoints import resume_and_checkpoint
from monai_weaksup.engines.ranks import rank, rank_count, unwrapped
from monai_weaksup.errors import InputError
from monai_weaksup.plan import Measured
from monai_weaksup.plan.schedule import SELF_TRAINING


def run_training(
    root: Path | str, trainer: ObjectiveTrainer, batches: TrainingBatches, *, overwrite: bool = False
) -> None:
    """Train, from the last checkpoint of the very same training if there is one, and store the result.

    Args:
        root: The bundle. Checkpoints go beside it, and stay until `discard_unfinished` is called.
        trainer: The trainer.
        batches: What its data loader draws from.
        overwrite: Replace the bundle's weights.

    Raises:
        InputError: The bundle has weights or is being trained, a case is unusable, or the disk is full.
    """
    with sole_training(root) if rank() == 0 else nullcontext():
        refuse_trained(root, overwrite)
        _drop_unbuilt_methods(trainer, batches)
        folder = unfinished_folder(root)
        with FileLock(folder / "preparing.lock"):  # The first rank to arrive prepares the cases for all.
            batches.prepare()
        resume_and_checkpoint(trainer, folder / f"{_identify(trainer, batches)}.pt")
        if trainer.state.iteration < trainer.plan.schedule.steps:
            trainer.run()
        if rank() == 0:
            save_trained(root, unwrapped(trainer.network), batches)
            record_bundle(Path(root))


def unfinished_folder(root: Path | str) -> Path:
    """Return the folder for what only an unfinished training needs: prepared scans and checkpoints."""
    return run_folder(root) / "unfinished"


def discard_unfinished(root: Path | str) -> None:
    """Delete the prepared scans and checkpoints of a bundle's trainings.

    Raises:
        InputError: One of them is running.
    """
    if rank() == 0:
        with sole_training(root):
            shutil.rmtree(unfinished_folder(root), ignore_errors=True)


@contextmanager
def sole_training(root: Path | str) -> Iterator[None]:
    """Keep other trainings away from a bundle. The system frees the lock of a process that dies.

    Raises:
        InputError: Another training holds it, or its folder cannot be written.
    """
    lock = FileLock(run_folder(root) / ".training.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another training is writing to {root}. Wait, or choose another place.") from None
    except OSError as error:
        raise InputError(f"{run_folder(root)} cannot be written: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def _drop_unbuilt_methods(trainer: ObjectiveTrainer, batches: TrainingBatches) -> None:
    """Give a config without `methods` its whole batch, and keep its bundle from naming any."""
    plan = batches.plan
    if plan.schedule.methods and not trainer.methods:
        warnings.warn(
            f"The train config has no `methods`, so it trains without {', '.join(plan.schedule.methods)}. "
            "A copy of the current template has them.",
            stacklevel=3,
        )
        patches = plan.schedule.batch_size * (2 if SELF_TRAINING.intersection(plan.schedule.methods) else 1)
        trainer.plan = batches.plan = plan.with_schedule(methods=[], batch_size=patches)
        batches.unannotated.cases.clear()


def _identify(trainer: ObjectiveTrainer, batches: TrainingBatches) -> str:
    """Name a training by all that shapes its result. Any id may be overridden, so the objects are asked."""
    # These fields are results.
    plan = replace(trainer.plan, measured=Measured(), corrections=())
    return fingerprint(
        json.dumps(asdict(plan)),
        [folder.name for folder in (*batches.store.folders, *batches.unannotated.folders)],
        trainer.methods,
        [_checksum(part) for part in (trainer.network, *trainer.methods)] if trainer.methods else (),
        repr(trainer.network),
        _settings(trainer.loss_function),
        trainer.optimizer,
        trainer.state.max_epochs,
        trainer.state.device.type,
        rank_count(),
    )


def _checksum(module: nn.Module) -> float:
    """Tell the weights that a training starts from apart from those of another model."""
    return sum(float(weights.detach().cpu().double().abs().sum()) for weights in module.parameters())


def _settings(value: object) -> object:
    """Spell out what the `repr` of a module leaves out."""
    if not isinstance(value, nn.Module):
        return value
    parts = vars(value) | dict(value.named_children())
    return type(value), {name: _settings(part) for name, part in parts.items() if not name.startswith("_")}
