"""Segmenting scans with a trained bundle."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from itertools import chain
from pathlib import Path

import torch

from monai_weaksup.bundle import Model
from monai_weaksup.engines.ranks import gather, joined_ranks, rank, rank_count, rank_device
from monai_weaksup.errors import InputError
from monai_weaksup.inference import SaveImageVolumed
from monai_weaksup.io import find_scans
from monai_weaksup.io.receipts import fingerprint_model
from monai_weaksup.reports.volume_table import VOLUMES
from monai_weaksup.workflows.batch import PredictionBatch
from monai_weaksup.workflows.progress import Progress, silent


def predict(
    model: Path | str,
    inputs: Path | str | Iterable[Path | str],
    *,
    out: Path | str,
    format: str = "nifti",
    probabilities: bool = False,
    adapt: bool = False,
    method: str | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    sharded: bool = False,
    progress: Progress = silent,
) -> list[Path]:
    """Write a label map for each scan, with the scan's name and grid.

    Each also gets a row in `<out>/volumes.csv` and a picture in `<out>/report.html`, beside those of
    earlier calls. What is doubtful is flagged there, and with a warning. A scan that is refused gets
    no label map, and a row that says why.

    What an earlier call made of the same scan, with the same model and method, is kept and not repeated.
    A label map that somebody has corrected is always kept, and its row is brought up to date.

    Args:
        model: The folder of a trained bundle.
        inputs: Scans, or folders of scans.
        out: The folder to write to.
        format: `"nifti"`, `"seg.nrrd"` for 3D Slicer, or `"dicom-seg"` for scans that are DICOM.
        probabilities: Also write each scan's class probabilities, to `<out>/probabilities`.
        adapt: Adapt the model to each scan, by the method `"auto"`.
        method: Adapt it by this method.
        device: Where the network runs. None prefers a GPU.
        overwrite: Predict every scan again, and replace the predictions that nobody has changed.
        sharded: Share the scans among the processes that `torchrun` started, which must all make this call.
        progress: Told of each scan.

    Returns:
        The label maps, in the order of the scans' names.

    Raises:
        InputError: The model is unusable or a file is in the way, before anything is written.
            Or some scans are unusable, after all the others are written.
    """
    method = "auto" if adapt and method is None else method
    device = rank_device() if sharded and device is None else device
    identity = fingerprint_model(Path(model))
    loaded = Model(model, device=device, probabilities=probabilities, method=method)
    if fingerprint_model(Path(model)) != identity:
        raise InputError(f"{model} was being replaced while it was read. Run the command again.")
    saver = SaveImageVolumed(out, overwrite, format, loaded.plan)
    batch = PredictionBatch(loaded, identity, saver, probabilities=probabilities)
    written, rejected = _find_outputs(inputs, batch)
    if rejected and not written and not (saver.output_dir / VOLUMES).exists():
        raise InputError("\n".join(map(str, rejected.values())))
    scans, total = list(written), len(written) + len(rejected)
    with joined_ranks() if sharded else nullcontext():
        share = scans[rank() :: rank_count()] if sharded else scans
        missing = batch.find_missing(share)
        if kept := len(share) - len(missing):
            progress("Kept from before", kept, kept)
        try:
            if not sharded or rank() == 0:
                for scan, cause in rejected.items():
                    batch.fail(scan, str(cause))
            for done, scan in enumerate(missing, start=1):
                batch.add(scan)
                progress("Predicting", done, len(missing))
        finally:
            batch.finish()
        # `torchrun` stops all ranks when one fails, so none may report a failure early.
        failures = list(chain.from_iterable(gather(batch.failures))) if sharded else batch.failures
    if 0 < len(failures) < total:
        failures.append(f"The other {total - len(failures)} of {total} scans were predicted.")
    if failures:
        raise InputError("\n".join(failures))
    return list(written.values())


def _find_outputs(
    inputs: Path | str | Iterable[Path | str], batch: PredictionBatch
) -> tuple[dict[Path, Path], dict[Path, InputError]]:
    """Return where the label map of each scan goes, and why the other inputs can have none."""
    channels = batch.model.plan.channel_endings
    written: dict[Path, Path] = {}
    rejected: dict[Path, InputError] = {}
    for scan in find_scans(inputs, channels=channels, reject=rejected.__setitem__):
        try:
            written[scan] = batch.saver.paths_for(scan, probabilities=batch.probabilities)["pred"]
        except InputError as error:
            rejected[scan] = error
    return written, rejected
