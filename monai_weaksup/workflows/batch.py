"""Writing the predictions of many scans to one folder, without repeating what is there."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from monai_weaksup.bundle import Model
from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.engines.throttle import Throttle
from monai_weaksup.errors import InputError
from monai_weaksup.inference import SaveImageVolumed
from monai_weaksup.inference.saving import BUNDLE_CLI, is_corrected
from monai_weaksup.inference.transforms import as_volume
from monai_weaksup.io import Volume, channel_paths, read_image, require_format, scan_name, stored_files
from monai_weaksup.io.outputs import staging_folder
from monai_weaksup.io.receipts import Output, Receipt, fingerprint, fingerprint_files, folder_lock
from monai_weaksup.memory import OUT_OF_MEMORY, is_out_of_memory
from monai_weaksup.reports.predictions import CORRECTED_TITLE, PredictionReport
from monai_weaksup.reports.volume_table import Row
from monai_weaksup.workflows.prediction_folder import FolderTakenError, PredictionFolder

_REPORTING_SHARE = 0.03  # Of the time. A killed call loses only the page's newest pictures.
_CORRECTED = "This label map was changed after it was predicted, and is kept. Delete it to predict it again."


class PredictionBatch:
    """One call's predictions in one folder, with their table and page.

    Args:
        model: The model.
        identity: The fingerprint of its files.
        saver: Gives the folder and the format, and says whether to replace what is there.
        probabilities: Whether the model returns them.

    Attributes:
        failures: A message for each scan that could not be predicted.

    Raises:
        InputError: The folder holds somebody else's table or page.
    """

    def __init__(self, model: Model, identity: str, saver: SaveImageVolumed, *, probabilities: bool) -> None:
        self.model, self.identity, self.saver, self.probabilities = model, identity, saver, probabilities
        self.failures: list[str] = []
        self._report = PredictionReport(saver.output_dir, model.plan)
        self._folder = PredictionFolder(self._report, identity, overwrite=saver.overwrite)
        self._write_page_if_due = Throttle(self._report.write_page, _REPORTING_SHARE)
        self._outputs: dict[Path, dict[str, Output]] = {}

    def find_missing(self, scans: Sequence[Path]) -> list[Path]:
        """Return the scans that need `add`, and repeat the flags of the others. Nothing is written.

        Raises:
            InputError: A file that has to stay is in the way, or the folder is another model's.
        """
        self._outputs = {scan: self._find_outputs(scan) for scan in scans}
        unwritten = {scan: self._unwritten(scan) for scan in scans}
        if any(unwritten.values()):
            self._folder.require_free()
        missing = []
        for scan, outputs in unwritten.items():
            self._folder.expect_to_replace(outputs.values())
            flags = self._report.current_flags(self._outputs[scan]["pred"])
            if outputs or flags is None:
                missing.append(scan)
            elif flags:
                _warn(scan, [flags])
        return missing

    def add(self, scan: Path) -> None:
        """Write what is missing of a scan's outputs and its row, or else add to `failures`.

        Raises:
            FolderTakenError: Another call has given the folder to another model.
        """
        try:
            flags = self._measure_correction(scan) if self._is_corrected(scan) else self._predict(scan)
        except FolderTakenError:
            raise
        except (MemoryError, OSError, RuntimeError, ValueError) as error:
            self.fail(scan, _explain(scan, error))
        else:
            _warn(scan, flags)
        self._write_page_if_due()

    def fail(self, scan: Path, message: str) -> None:
        """Add to `failures`, and put the message in the scan's row."""
        self.failures.append(message)
        if not _is_scan(scan):
            self._report.strays.append(message)
            return
        self._folder.keep_earlier(self._outputs.get(scan, {}))
        self._report.add_failure(scan_name(scan), message)

    def finish(self) -> None:
        """Bring the page up to date."""
        self._folder.close()
        self._report.write_page()

    def _find_outputs(self, scan: Path) -> dict[str, Output]:
        paths = self.saver.paths_for(scan, probabilities=True)
        outputs = {key: Output(path, "predict", folder=self._folder.path) for key, path in paths.items()}
        mask = outputs["pred"]
        # A copied folder may lack the hidden receipts. Its page still tells which bytes were predicted.
        is_copy = mask.receipt is None and not mask.is_edited and self._report.shows_prediction(mask)
        if is_copy and mask.content:
            mask.receipt = Receipt(mask.content)
        # Earlier probabilities count although none are wanted, since they must not outlive their label map.
        if not (self.probabilities or outputs["probabilities"].receipt or is_copy):
            del outputs["probabilities"]
        return outputs

    def _is_corrected(self, scan: Path) -> bool:
        mask = self._outputs[scan]["pred"]
        lost_receipt = mask.content is not None and mask.receipt is None and self._report.lists(mask.path)
        return is_corrected(mask) or lost_receipt

    def _unwritten(self, scan: Path) -> dict[str, Output]:
        """Return the outputs to write, and any unwanted probabilities to delete."""
        if self._is_corrected(scan):
            return {}
        outputs, unwritten = self._outputs[scan], {}
        origin = self._origin(scan) if any(output.receipt for output in outputs.values()) else None
        for key, output in outputs.items():
            is_current = output.receipt is not None and output.receipt.origin == origin
            if is_current and not (self.saver.overwrite and self._is_wanted(key)):
                continue
            output.require_replaceable(overwrite=True, also_of=[BUNDLE_CLI])
            if output.receipt and not self.saver.overwrite:
                raise InputError(
                    f"{output.path} already exists, and is not known to be what this model and method made "
                    f"of {scan} as it is now. Choose another place, or pass --overwrite."
                )
            unwritten[key] = output
        return unwritten

    def _is_wanted(self, key: str) -> bool:
        return key == "pred" or self.probabilities

    def _origin(self, scan: Path) -> str:
        """Return the fingerprint of the model and method together with the present content of a scan."""
        channels = channel_paths(scan, self.model.plan.channel_endings)
        files = (file for channel in channels for file in stored_files(channel))
        return fingerprint((self.identity, self.model.inferer.method), fingerprint_files(files))

    def _predict(self, scan: Path) -> list[str]:
        origin, unwritten, mask = self._origin(scan), self._unwritten(scan), self._outputs[scan]["pred"]
        prediction = self.model.predict(scan)
        if unwritten:
            self._deliver(scan, prediction, unwritten, origin)
        else:
            self._add_row(scan, prediction, mask)
        return prediction["flags"]

    def _deliver(
        self, scan: Path, prediction: Mapping[str, Any], unwritten: Mapping[str, Output], origin: str
    ) -> None:
        """Replace outputs in such an order that, at any moment, all that is there agrees."""
        mask = self._outputs[scan]["pred"]
        wanted = {key: output.path for key, output in unwritten.items() if self._is_wanted(key)}
        with staging_folder(mask.path) as folder:
            staged = self.saver.stage(prediction, wanted, folder)
            with self._folder.receiving():
                present = self._find_outputs(scan)
                if present["pred"].content != mask.content and _all_made_from(present, origin):
                    return  # A simultaneous call has just made the very same.
                for output in (mask, *unwritten.values()):
                    output.require_untouched()
                if "pred" in unwritten:
                    self._report.withdraw([mask.path.name])
                if "probabilities" in unwritten:
                    unwritten["probabilities"].path.unlink(missing_ok=True)
                for key, path in staged.items():
                    unwritten[key].put(path, origin=origin, model=self.identity)
                self._add_row(scan, prediction, mask)

    def _add_row(self, scan: Path, prediction: Mapping[str, Any], mask: Output) -> None:
        image, labels = as_volume(prediction["image"]), as_volume(prediction["pred"][0])
        flags, adaptation = prediction["flags"], str(prediction.get("adaptation") or "")
        with folder_lock(self._folder.path):
            mask.require_untouched()
            self._report.add(scan_name(scan), mask, image, labels, flags, adaptation)

    def _measure_correction(self, scan: Path) -> list[str]:
        name, mask, classes = scan_name(scan), self._outputs[scan]["pred"], self.model.plan.classes
        try:
            image = read_image(scan)
            channels = read_annotation(
                Case(name, scan, (AnnotationSource(mask.path, None),)), classes, image.grid
            )
        except InputError as error:
            flags = [_CORRECTED, f"It could not be measured: {error}"]
            self._report.put(Row(name, mask.path.name, {}, " ".join(flags)))
            return flags
        labels = Volume(classes.decode(channels.clip(min=0)), image.affine)
        self._report.add(name, mask, image, labels, [_CORRECTED], title=CORRECTED_TITLE)
        return [_CORRECTED]


def _is_scan(path: Path) -> bool:
    try:
        require_format(path)
    except InputError:
        return False
    return True


def _all_made_from(outputs: Mapping[str, Output], origin: str) -> bool:
    return all(output.receipt and output.receipt.origin == origin for output in outputs.values())


def _explain(scan: Path, error: Exception) -> str:
    if is_out_of_memory(error):
        return f"{scan} could not be predicted. {OUT_OF_MEMORY}"
    return str(error) if isinstance(error, InputError) else f"{scan} could not be predicted: {error!r}."


def _warn(scan: Path, flags: Sequence[str]) -> None:
    for flag in flags:
        warnings.warn(f"{scan_name(scan)}: {flag}", stacklevel=4)
