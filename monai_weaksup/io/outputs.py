"""Writing files without overwriting unasked or leaving half of one behind."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from monai_weaksup.errors import InputError


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path of the same name, and move it to `path` if the block succeeds.

    Missing parent folders are created. The block may also make a folder, if `path` does not exist yet.

    Raises:
        InputError: The file system refused the write.
    """
    path = Path(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
            temporary = Path(folder) / path.name
            yield temporary
            temporary.replace(path)
    except OSError as error:
        cause = "a file is in the way of its folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(f"{path} cannot be written: {cause or error}.") from error


def refuse_existing(paths: Iterable[Path], overwrite: bool) -> None:
    """Raise `InputError` if any of `paths` exists, unless `overwrite` is set."""
    existing = [] if overwrite else [path for path in paths if Path(path).exists()]
    if existing:
        others = f", like {len(existing) - 1} more of the outputs" if len(existing) > 1 else ""
        raise InputError(f"{existing[0]} already exists{others}. Choose another place, or pass --overwrite.")
