"""Making sure that a new bundle destroys nothing where it is written."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from monai_weaksup.bundle.files import (
    INFERENCE_CONFIGS,
    METADATA,
    WEIGHTS,
    check_format,
    exported_files,
    run_folder,
    shared_files,
)
from monai_weaksup.bundle.foreign import is_foreign
from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path, read_json, refuse_existing
from monai_weaksup.io.receipts import RECEIPTS, fingerprint_files


@contextmanager
def sole_writer(root: Path) -> Iterator[None]:
    """Keep other commands from writing to a bundle. The system frees the lock of a process that dies.

    Raises:
        InputError: Another command holds it, or its folder cannot be written.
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


@contextmanager
def delivering(out: Path, overwrite: bool, *, source: Path) -> Iterator[None]:
    """Let the block write a bundle to `out`, with no other command writing there at the same time.

    Raises:
        InputError: As `check_destination`, or another command is writing to `out`.
    """
    with sole_writer(out):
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
    _refuse_stale(out, arriving)
    if is_foreign(out) and "weaksup_adaptations" not in read_json(out / METADATA):
        raise InputError(f"{out} is a model that weaksup did not write, so it stays. Choose another place.")


def check_untrained(root: Path, overwrite: bool) -> None:
    """Raise `InputError` unless `root` is a bundle, and has no weights yet or `overwrite` is set."""
    check_format(root)
    refuse_existing([root / WEIGHTS], overwrite)
    _refuse_stale(root, INFERENCE_CONFIGS)


def record_bundle(root: Path) -> None:
    """Store the fingerprints of a bundle's files beside it, since the bundle itself is for sharing."""
    files = shared_files(root, foreign=is_foreign(root))
    contents = {file.as_posix(): fingerprint_files([root / file]) for file in files}
    with atomic_path(_record(root)) as temporary:
        temporary.write_text(json.dumps(contents), "utf-8")


def forget_bundle(root: Path) -> None:
    """Delete the record of a bundle that is about to be replaced."""
    _record(root).unlink(missing_ok=True)


def edited_files(root: Path) -> list[Path]:
    """List the files that differ from the record. A bundle without one has none."""
    contents = read_json(_record(root)) if _record(root).is_file() else {}
    files = {root / name: content for name, content in contents.items() if (root / name).is_file()}
    return [file for file, content in files.items() if fingerprint_files([file]) != content]


def _record(root: Path) -> Path:
    return run_folder(root) / RECEIPTS / "bundle.json"


def _refuse_stale(root: Path, arriving: Iterable[Path]) -> None:
    """Raise `InputError` if an export, or an inference config that is not `arriving`, would stay."""
    for file in [*exported_files(root), *sorted(set(INFERENCE_CONFIGS) - set(arriving))]:
        if (root / file).exists():
            raise InputError(
                f"{root / file} belongs to the model that is there now, and would pass for the new one's. "
                "Move or delete it, or choose another place."
            )


def _holds_files(folder: Path) -> bool:
    """Tell whether there is more than hidden files and empty folders, which a killed copy may leave."""
    entries = (path for path in folder.iterdir() if not path.name.startswith("."))
    return any(not path.is_dir() or _holds_files(path) for path in entries)
