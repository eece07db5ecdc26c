"""Storing a trainer's state, so that a run that was killed can carry on."""

from __future__ import annotations

import io
import os
import pickle
import warnings
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Events

from monai_weaksup.engines.ranks import gather, rank
from monai_weaksup.engines.throttle import Throttle
from monai_weaksup.engines.trainer import ObjectiveTrainer
from monai_weaksup.io import atomic_path

_SHARE_OF_TIME = 0.005


def resume_and_checkpoint(trainer: ObjectiveTrainer, path: Path) -> None:
    """Put a trainer in the state that `path` holds, if it exists, and keep that file up to date.

    The first rank reads and writes it. It is renewed as often as 0.5% of the time allows, and at the end.
    """
    if state := gather(_read(path) if rank() == 0 else None)[0]:
        trainer.restore(state)
    if rank() > 0:
        return

    def save() -> None:
        trainer.require_finite_loss()
        write_tensors(path, trainer.snapshot())

    trainer.add_event_handler(Events.ITERATION_COMPLETED, Throttle(save, _SHARE_OF_TIME))
    trainer.add_event_handler(Events.COMPLETED, save)


def write_tensors(path: Path, content: object) -> None:
    """Do what `torch.save` does, but replace `path` only once the disk holds all of the new file.

    Raises:
        InputError: The disk is full, or refused the write otherwise.
    """
    buffer = io.BytesIO()  # Writing to a file, torch would hide why that failed.
    torch.save(content, buffer)
    with atomic_path(path) as temporary, temporary.open("wb") as stream:
        stream.write(buffer.getbuffer())
        stream.flush()
        os.fsync(stream.fileno())


def _read(path: Path) -> dict[str, Any] | None:
    if not path.exists():
        return None
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (RuntimeError, EOFError, OSError, pickle.UnpicklingError):
        warnings.warn(f"{path} is damaged, so training starts again from the first step.", stacklevel=2)
        return None
