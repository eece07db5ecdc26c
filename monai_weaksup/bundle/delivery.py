"""Putting the model of `weaksup train` in its place, so that a kill loses neither it nor an earlier one."""

from __future__ import annotations

import filecmp
import secrets
import shutil

from torch import nn

from monai_weaksup.bundle.destination import check_destination, forget_bundle, record_bundle
from monai_weaksup.bundle.files import (
    METADATA,
    README,
    WEIGHTS,
    check_format,
    copy_files,
    run_folder,
    shared_files,
)
from monai_weaksup.bundle.trained import save_trained
from monai_weaksup.bundle.training import TrainingRun
from monai_weaksup.data import TrainingBatches
from monai_weaksup.errors import InputError

_STAGED = "bundle"


def check_place(run: TrainingRun, overwrite: bool) -> None:
    """Raise `InputError` unless the run's model may be written, or a killed call began to write it."""
    staged = run.folder / _STAGED
    arrived = [file for file in shared_files(staged) if (run.root / file).exists()]
    is_alike = all(filecmp.cmp(staged / file, run.root / file, shallow=False) for file in arrived)
    if (staged / WEIGHTS).exists() and arrived and is_alike:
        return
    if (run.root / METADATA).exists():
        try:
            check_format(run.root)
        except InputError as error:
            raise InputError(
                f"{run.root} exists and is not a model of ours. Choose another place."
            ) from error
    check_destination(run.root, overwrite)


def deliver(run: TrainingRun, network: nn.Module, batches: TrainingBatches, overwrite: bool) -> None:
    """Write the whole bundle in the run's folder, and then copy it to its place.

    Raises:
        InputError: That place was taken during the training. The message says where the model is instead.
    """
    staged = run.folder / _STAGED
    if not (staged / WEIGHTS).exists():  # They arrive last, so without them the rest may be half there.
        shutil.rmtree(staged, ignore_errors=True)
        save_trained(staged, network, batches)
    try:
        check_place(run, overwrite)
    except InputError as error:
        rescued = run_folder(run.root) / f"rescued-{secrets.token_hex(4)}" / "model"
        copy_files(staged, rescued, only=shared_files(staged))
        run.discard()
        raise InputError(f"{error} The new model is in {rescued}.") from error
    forget_bundle(run.root)
    copy_files(staged, run.root, only=shared_files(staged))
    record_bundle(run.root)
    folders = [run.root / file.parent for file in (METADATA, README, WEIGHTS)]
    for folder in (run_folder(run.root), run.root, *folders):
        for half_written in folder.glob(".partial-*"):  # By a call that was killed.
            shutil.rmtree(half_written, ignore_errors=True)
