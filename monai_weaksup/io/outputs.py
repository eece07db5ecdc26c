"""Writing files without overwriting unasked or leaving half of one behind."""

from __future__ import annotations

import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from monai_weaksup.errors import InputError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path of the same name, and move it to `path` if the block succeeds.

    Missing parent folders are created. The block may also make a folder, if `path` does not exist yet.

    Raises:
        InputError: The file system refused the write.
    """
    path = Path(path)
    with staging_folder(path) as folder:
        yield folder / path.name
        (folder / path.name).replace(path)


@contextmanager
def staging_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder beside `path`, and delete it afterwards.

    It is no `TemporaryDirectory`, whose private permissions would stay with a file on Windows.

    Raises:
        InputError: The file system refused to write `path`.
    """
    folder = path.with_name(f".partial-{secrets.token_hex(6)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    except OSError as error:
        cause = "a file is in the way of its folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{path} cannot be written: {cause or error}.") from error


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    """Raise `InputError` if any of `paths` exists, unless `overwrite` is set."""
    existing = [] if overwrite else [path for path in paths if Path(path).exists()]
    if existing:
        others = f", like {len(existing) - 1} more of the outputs" if len(existing) > 1 else ""
        raise InputError(f"{existing[0]} already exists{others}. Choose another place, or pass --overwrite.")
