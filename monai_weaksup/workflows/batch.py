"""Writing the predictions of many scans to one folder, without repeating what is there."""

from __future__ import annotations

import warnings
from contextlib import ExitStack, suppress
from pathlib import Path

from monai_weaksup.bundle import Model
from monai_weaksup.engines.throttle import Throttle
from monai_weaksup.errors import InputError
from monai_weaksup.inference import SaveImageVolumed
from monai_weaksup.inference.transforms import as_volume
from monai_weaksup.io import atomic_path, scan_name
from monai_weaksup.reports.predictions import REPORT, VOLUMES, PredictionReport
from monai_weaksup.reports.volume_table import VolumeTable
from monai_weaksup.workflows.receipts import Receipts

_REPORTING_SHARE = 0.03  # Of the time. A killed call loses only the report's newest entries.


class PredictionBatch:
    """One model's predictions in one folder, with their table and page.

    Args:
        model: The model.
        saver: Gives the folder and the format, and says whether to replace what is there.
        probabilities: Whether the model returns them.

    Attributes:
        failures: A message for each scan that could not be predicted.

    Raises:
        InputError: The folder holds somebody else's table or page.
    """

    def __init__(self, model: Model, saver: SaveImageVolumed, *, probabilities: bool) -> None:
        self.model, self.saver, self.probabilities = model, saver, probabilities
        self.failures: list[str] = []
        folder = saver.output_dir
        self._report = PredictionReport(folder, model.plan, overwrite=saver.overwrite)
        rows = VolumeTable(folder / VOLUMES, overwrite=True).rows if (folder / REPORT).exists() else []
        self._listed = {row["file"] for row in rows}
        self._receipts = Receipts(folder, model)
        self._unreported: list[Path] = []
        self._report_if_due = Throttle(self.write_report, _REPORTING_SHARE)

    def outputs(self, scan: Path) -> dict[str, Path]:
        """Return where a scan's outputs go, by their key in a prediction."""
        return self.saver.paths_for(scan, probabilities=self.probabilities)

    def is_done(self, scan: Path) -> bool:
        """Tell whether the folder holds all of a scan's outputs, and reports them.

        Raises:
            InputError: One of them exists but is of another origin, and may not be replaced.
        """
        file = self.outputs(scan)["pred"]
        return not self._missing(scan) and file.name in self._listed and self._receipts.is_reported(file)

    def add(self, scan: Path) -> None:
        """Predict a scan and write what is missing of it, or else add to `failures`."""
        try:
            self._predict(scan)
        except InputError as error:
            self.fail(scan, str(error))
        except (MemoryError, OSError, RuntimeError, ValueError) as error:
            self.fail(scan, f"{scan} could not be predicted: {error!r}.")
        else:
            self._report_if_due()

    def fail(self, scan: Path, message: str) -> None:
        """Add to `failures`, and flag the row that an earlier call may have given the scan."""
        self.failures.append(message)
        with suppress(InputError):  # A scan that can have no output has no row either.
            file = self.outputs(scan)["pred"]
            if file.name in self._listed:
                self._receipts.mark_reported(file, is_reported=False)
                self._report.flag_outdated(file)

    def write_report(self) -> None:
        """Bring the table and the page up to date."""
        self._report.finish(self.failures)
        while self._unreported:
            self._receipts.mark_reported(self._unreported.pop())

    def _predict(self, scan: Path) -> None:
        origin, missing, file = self._receipts.origin(scan), self._missing(scan), self.outputs(scan)["pred"]
        prediction = self.model.predict(scan)
        with ExitStack() as stack:
            staged = {key: stack.enter_context(atomic_path(path)) for key, path in missing.items()}
            self.saver.write(prediction, staged)
            for key, path in missing.items():
                self._receipts.issue(path, origin, staged[key])
        if self.saver.overwrite and not self.probabilities:
            earlier = self.saver.paths_for(scan, probabilities=True)["probabilities"]
            if self._receipts.origin_of(earlier) not in (None, origin):
                earlier.unlink()
        image, labels = as_volume(prediction["image"]), as_volume(prediction["pred"][0])
        adaptation = str(prediction.get("adaptation") or "")
        for flag in self._report.add(scan_name(scan), file, image, labels, adaptation=adaptation):
            warnings.warn(f"{scan_name(scan)}: {flag}", stacklevel=2)
        self._unreported.append(file)

    def _missing(self, scan: Path) -> dict[str, Path]:
        outputs = self.outputs(scan)
        existing = [] if self.saver.overwrite else [path for path in outputs.values() if path.exists()]
        origin = self._receipts.origin(scan) if existing else ""
        for path in existing:
            if self._receipts.origin_of(path) != origin:
                raise InputError(
                    f"{path} already exists, and is not what this model and method made of {scan} as it is "
                    "now. Choose another place, or pass --overwrite."
                )
        return {key: path for key, path in outputs.items() if path not in existing}
