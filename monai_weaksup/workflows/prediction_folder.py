"""A folder of one model's predictions, whose table and page stay true through kills and other calls."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path
from monai_weaksup.io.formats import list_folder
from monai_weaksup.io.outputs import staging_folder
from monai_weaksup.io.receipts import RECEIPTS, Output, folder_lock
from monai_weaksup.reports.predictions import OF_ANOTHER_MODEL, PredictionReport


class PredictionFolder:
    """Lets one model at a time add predictions to a folder.

    With its first prediction a model takes the folder over. The other model's files that the call is going
    to replace then leave at once, so that a kill cannot leave some of each.

    Args:
        report: The folder's table and page.
        model: The fingerprint of the model.
        overwrite: Allow taking over from another model.
    """

    def __init__(self, report: PredictionReport, model: str, *, overwrite: bool) -> None:
        self.path, self.report, self.model, self.overwrite = report.folder, report, model, overwrite
        self._owner_file = self.path / RECEIPTS / "model"
        self._expected_owner, self._is_taken = self._read_owner(), False
        self._outgoing: list[Output] = []
        self._set_aside: dict[Path, Path] = {}
        self._their_rows: dict[str, dict[str, str]] = {}
        self._cleanup = ExitStack()

    def require_free(self) -> None:
        """Raise `InputError` if the folder holds another model's predictions, unless `overwrite` is set."""
        if not self.overwrite and (others := self._others()):
            raise InputError(
                f"{others[0]} already exists and is another model's prediction, but a folder is for one "
                "model. Choose another place, or pass --overwrite."
            )

    def expect_to_replace(self, outputs: Iterable[Output]) -> None:
        """Note outputs that this call is going to replace or delete."""
        self._outgoing += [each for each in outputs if each.receipt and each.receipt.model != self.model]

    @contextmanager
    def receiving(self) -> Iterator[None]:
        """Hold the folder's lock for this model.

        Raises:
            FolderTakenError: Another model has written to the folder since this call began.
        """
        with folder_lock(self.path):
            if self._read_owner() not in (self.model, self._expected_owner):
                raise FolderTakenError(
                    f"Another call has begun to fill {self.path} with another model's predictions, so this "
                    "one stops. Choose another place."
                )
            if not self._is_taken:
                self._take_over()
            yield

    def keep_earlier(self, outputs: Mapping[str, Output]) -> None:
        """Leave a scan that failed with the files and the row that it had."""
        self._outgoing = [each for each in self._outgoing if each not in outputs.values()]
        with folder_lock(self.path):
            for path in (output.path for output in outputs.values()):
                if path in self._set_aside and not path.exists():
                    self._set_aside.pop(path).replace(path)
                    if path == outputs["pred"].path and path.name in self._their_rows:
                        self.report.restore(self._their_rows[path.name])

    def close(self) -> None:
        """Delete the files that have been replaced."""
        self._cleanup.close()

    def _take_over(self) -> None:
        self.require_free()
        outgoing = [each.path for each in self._outgoing if self._is_as_found(each)]
        if outgoing:
            self._their_rows = self.report.withdraw(
                {path.name for path in outgoing if path.parent == self.path}
            )
            aside = self._cleanup.enter_context(staging_folder(outgoing[0]))
            self._set_aside = {path: path.replace(aside / str(index)) for index, path in enumerate(outgoing)}
        if others := self._others():
            self.report.flag({path.name for path in others}, OF_ANOTHER_MODEL)
            warnings.warn(
                f"{self.path} also holds another model's predictions, such as {others[0].name}, which this "
                "call does not replace. Their rows are flagged.",
                stacklevel=2,
            )
        with atomic_path(self._owner_file) as temporary:
            temporary.write_text(self.model, "ascii")
        self._expected_owner, self._is_taken = self.model, True

    def _is_as_found(self, output: Output) -> bool:
        return Output(output.path, output.command, folder=self.path).receipt == output.receipt

    def _others(self) -> list[Path]:
        """List the unedited predictions of other models, unless the folder is this one's already."""
        if self._read_owner() in (None, self.model):
            return []
        receipts = {file: Output(file, "predict").receipt for file in list_folder(self.path)}
        return [
            file for file, receipt in receipts.items() if receipt and receipt.model not in ("", self.model)
        ]

    def _read_owner(self) -> str | None:
        return self._owner_file.read_text("ascii") if self._owner_file.is_file() else None


class FolderTakenError(InputError):
    """Another model has the folder, so no further scan can be written either."""
