"""Replacing only the files that this package wrote, and that nobody has changed since."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock

from monai_weaksup import __version__
from monai_weaksup.errors import InputError
from monai_weaksup.io.documents import read_json
from monai_weaksup.io.formats import list_folder
from monai_weaksup.io.outputs import atomic_path, refuse_existing, staging_folder

RECEIPTS = ".receipts"
"""The hidden folder that holds the receipts of the files beside it."""

_OWNER = Path(RECEIPTS, "model")
_MODEL_FILES = ("configs/*", "scripts/**/*.py", "models/model.pt")
_DIGITS = 24
_BLOCK_BYTES = 2**20
_NAMING_RELEASE = "0.1.0"  # Receipts keep the names that it gave them, so that its outputs stay known.


@dataclass(frozen=True)
class Receipt:
    """What is recorded of an output.

    Attributes:
        content: The fingerprint of its bytes.
        command: What wrote it.
        origin: For a prediction, the fingerprint of all that it was made from.
        model: For a prediction, the fingerprint of the model alone.
    """

    content: str
    command: str = "predict"
    origin: str = ""
    model: str = ""


class Output:
    """A file that a command is going to write, as the command first found it.

    Args:
        path: The file.
        command: The name of the command.
        folder: The folder that keeps the receipt, if that is not the file's own but one above it.

    Attributes:
        content: The fingerprint of what is there, or None.
        receipt: Its receipt, if this package wrote exactly that.
        is_edited: Whether this package wrote a file of this name, and something else is there now.
    """

    def __init__(self, path: Path, command: str, *, folder: Path | None = None) -> None:
        self.path, self.command, self._folder = path, command, folder or path.parent
        key = ascii((_NAMING_RELEASE, (path.relative_to(self._folder).parts,)))
        self._record = self._folder / RECEIPTS / f"{hashlib.sha256(key.encode()).hexdigest()[:_DIGITS]}.json"
        self.content = _content(path)
        issued = self._read_receipts()
        self.receipt = next((receipt for receipt in issued if receipt.content == self.content), None)
        self.is_edited = self.content is not None and self.receipt is None and bool(issued)

    def require_replaceable(self, overwrite: bool, *, also_of: Collection[str] = ()) -> Output:
        """Return this output if nothing is there, or else if `overwrite` may replace what is.

        Args:
            overwrite: Allow replacing an unchanged output of the same command.
            also_of: Other commands whose outputs this one may replace.

        Raises:
            InputError: The file has to stay.
        """
        if self.content is None:
            return self
        if self.is_edited:
            cause = "has been changed since weaksup wrote it"
        elif self.receipt is None:
            cause = "weaksup has no record of writing it"
        elif self.receipt.command not in (self.command, *also_of):
            cause = f"is an output of {self.receipt.command}, not of {self.command}"
        else:
            refuse_existing([self.path], overwrite)
            return self
        raise InputError(
            f"{self.path} already exists and {cause}, so it is never replaced. "
            "Choose another place, or move it away."
        )

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield a temporary path of the same name, and `put` it in place if the block succeeds."""
        with staging_folder(self.path) as folder:
            yield folder / self.path.name
            self.put(folder / self.path.name)

    @contextmanager
    def writing_in_place(self) -> Iterator[None]:
        """Let the block write a file that depends on its place. It gets a receipt even if the block fails."""
        with folder_lock(self._folder):
            self.require_untouched()
            try:
                yield
            finally:
                if (content := _content(self.path)) and content != self.content:
                    self._issue(Receipt(content, self.command))

    def put(self, staged: Path, *, origin: str = "", model: str = "") -> None:
        """Move a finished file into place, with its receipt.

        Raises:
            InputError: As `require_untouched`.
        """
        receipt = Receipt(fingerprint_files([staged]), self.command, origin, model)
        with folder_lock(self._folder):
            self.require_untouched()
            self._issue(receipt)
            self.path.parent.mkdir(exist_ok=True)
            staged.replace(self.path)
        self.content, self.receipt = receipt.content, receipt

    def require_untouched(self) -> None:
        """Raise `InputError` if anybody has written the file since this command found it."""
        if _content(self.path) not in (None, self.content):
            raise InputError(
                f"{self.path} was written by something else while this command ran, and stays as it is. "
                "Choose another place."
            )

    def _issue(self, receipt: Receipt) -> None:
        # A kill before the new file arrives leaves the earlier one, which so needs its receipt too.
        record = asdict(receipt) | {"earlier": self.receipt and asdict(self.receipt)}
        with atomic_path(self._record) as temporary:
            temporary.write_text(json.dumps(record), "utf-8")

    def _read_receipts(self) -> list[Receipt]:
        try:
            record = read_json(self._record)
            record.pop("reported", None)  # Only the first release recorded it.
            earlier = record.pop("earlier", None)
            return [Receipt(**fields) for fields in (record, earlier) if fields]
        except (OSError, ValueError, TypeError, AttributeError):
            return []


@contextmanager
def folder_lock(folder: Path) -> Iterator[None]:
    """Hold the lock under which outputs arrive in a folder. It can be nested, and dies with its process.

    Raises:
        InputError: The folder cannot be written.
    """
    try:
        with FileLock(folder.resolve() / RECEIPTS / "lock", is_singleton=True):
            yield
    except OSError as error:
        raise InputError(f"{folder} cannot be written: {error.strerror}.") from error


def folder_owner(folder: Path) -> str | None:
    """Return the fingerprint of the model whose predictions a folder is for, if it has any."""
    file = folder / _OWNER
    return file.read_text("ascii") if file.is_file() else None


def set_folder_owner(folder: Path, model: str) -> None:
    """Give a folder to the model with this fingerprint."""
    with atomic_path(folder / _OWNER) as temporary:
        temporary.write_text(model, "ascii")


def rival_predictions(folder: Path, model: str, *, overwrite: bool) -> list[Path]:
    """List the unedited predictions of other models, unless the folder is this one's already.

    Raises:
        InputError: There are some, and `overwrite` is not set.
    """
    if folder_owner(folder) in (None, model):
        return []
    receipts = {file: Output(file, "predict").receipt for file in list_folder(folder)}
    rivals = [file for file, receipt in receipts.items() if receipt and receipt.model not in ("", model)]
    if rivals and not overwrite:
        raise InputError(
            f"{rivals[0]} already exists and is another model's prediction, but a folder is for one model. "
            "Choose another place, or pass --overwrite."
        )
    return rivals


def fingerprint(*values: object) -> str:
    """Return a name that changes with the `repr` of any value, and with this package's version."""
    return hashlib.sha256(ascii((__version__, values)).encode()).hexdigest()[:_DIGITS]


def fingerprint_model(root: Path) -> str:
    """Return a name that changes with a bundle's configs, scripts and weights."""
    files = (file for pattern in _MODEL_FILES for file in sorted(root.glob(pattern)))
    return fingerprint_files(filter(Path.is_file, files))


def fingerprint_files(files: Iterable[Path]) -> str:
    """Return a name that changes with the bytes of any file, but not with its place or date."""
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(_BLOCK_BYTES):
                digest.update(block)
    return digest.hexdigest()[:_DIGITS]


def _content(path: Path) -> str | None:
    if path.is_file():
        return fingerprint_files([path])
    return "no file" if path.exists() or path.is_symlink() else None
