"""A folder of one model's predictions, whose table and page stay true through kills and other calls."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from monai_weaksup.errors import InputError
from monai_weaksup.io.outputs import staging_folder
from monai_weaksup.io.receipts import Output, folder_lock, folder_owner, rival_predictions, set_folder_owner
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
        self._expected_owner, self._is_taken = folder_owner(self.path), False
        self._outgoing: list[Output] = []
        self._set_aside: dict[Path, Path] = {}
        self._their_rows: dict[str, dict[str, str]] = {}
        self._cleanup = ExitStack()

    def require_free(self) -> None:
        """Raise `InputError` if the folder holds another model's predictions, unless `overwrite` is set."""
        rival_predictions(self.path, self.model, overwrite=self.overwrite)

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
            if folder_owner(self.path) not in (self.model, self._expected_owner):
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
            masks = {path.name for path in outgoing if path.parent == self.path}
            self._their_rows = self.report.withdraw(masks)
            aside = self._cleanup.enter_context(staging_folder(outgoing[0]))
            self._set_aside = {path: path.replace(aside / str(index)) for index, path in enumerate(outgoing)}
        if others := rival_predictions(self.path, self.model, overwrite=True):
            self.report.flag({path.name for path in others}, OF_ANOTHER_MODEL)
            warnings.warn(
                f"{self.path} also holds another model's predictions, such as {others[0].name}, which this "
                "call does not replace. Their rows are flagged.",
                stacklevel=2,
            )
        set_folder_owner(self.path, self.model)
        self._expected_owner, self._is_taken = self.model, True

    def _is_as_found(self, output: Output) -> bool:
        now = Output(output.path, output.command, folder=self.path)
        return now.content == output.content and now.receipt in (None, output.receipt)


class FolderTakenError(InputError):
    """Another model has the folder, so no further scan can be written either."""
