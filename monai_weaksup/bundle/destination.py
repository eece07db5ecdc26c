"""Making sure that a new bundle destroys nothing where it is written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_weaksup.bundle.edits import edited_files, forget_bundle, record_bundle
from monai_weaksup.bundle.files import INFERENCE_CONFIGS, METADATA, refuse_stale, shared_files
from monai_weaksup.bundle.foreign import is_foreign
from monai_weaksup.bundle.training import sole_training
from monai_weaksup.errors import InputError
from monai_weaksup.io import read_json, refuse_existing


@contextmanager
def delivering(out: Path, overwrite: bool, *, source: Path) -> Iterator[None]:
    """Let the block write a bundle to `out`, with no other command writing there at the same time.

    Raises:
        InputError: As `check_destination`, or another command is writing to `out`.
    """
    with sole_training(out):
        check_destination(out, overwrite, source=source)
        forget_bundle(out)
        yield
        record_bundle(out)


def check_destination(out: Path, overwrite: bool, *, source: Path | None = None) -> None:
    """Raise `InputError` unless `out` is free, or holds an unedited bundle of ours and `overwrite` is set.

    Args:
        out: The folder of the new bundle, as a resolved path.
        overwrite: Allow replacing a bundle.
        source: The bundle that the new one takes its files from, which `out` must not overlap.
    """
    arriving: Iterable[Path] = INFERENCE_CONFIGS[:1]
    if source is not None:
        source = source.resolve()
        if out.is_relative_to(source) or source.is_relative_to(out):
            raise InputError(f"{out} overlaps {source}, which is to stay as it is. Choose another place.")
        arriving = shared_files(source, foreign=is_foreign(source))
    if not out.exists() or (out.is_dir() and not _holds_files(out)):
        return
    if not (out / METADATA).is_file():
        raise InputError(f"{out} already exists and is not a model. Choose another place.")
    if edited := edited_files(out):
        raise InputError(
            f"{out} already exists, and {edited[0]} has been changed since weaksup wrote it, so it is never "
            "replaced. Choose another place, or move it away."
        )
    refuse_existing([out], overwrite)
    refuse_stale(out, arriving)
    if is_foreign(out) and "weaksup_adaptations" not in read_json(out / METADATA):
        raise InputError(f"{out} is a model that weaksup did not write, so it stays. Choose another place.")


def _holds_files(folder: Path) -> bool:
    """Tell whether there is more than hidden files and empty folders, which a killed copy may leave."""
    entries = (path for path in folder.iterdir() if not path.name.startswith("."))
    return any(not path.is_dir() or _holds_files(path) for path in entries)
