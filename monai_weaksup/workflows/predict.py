"""Segmenting scans with a trained bundle."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from pathlib import Path

import torch

from monai_weaksup.bundle import Model
from monai_weaksup.engines.ranks import gather, joined_ranks, rank, rank_count, rank_device
from monai_weaksup.errors import InputError
from monai_weaksup.inference import SaveImageVolumed
from monai_weaksup.io import find_scans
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
    earlier calls. A volume outside the model's prior is flagged there, and with a warning.

    What an earlier call made of the same scan, with the same model and method, is kept and not repeated.

    Args:
        model: The folder of a trained bundle.
        inputs: Scans, or folders of scans.
        out: The folder to write to.
        format: `"nifti"`, `"seg.nrrd"` for 3D Slicer, or `"dicom-seg"` for scans that are DICOM.
        probabilities: Also write each scan's class probabilities, to `<out>/probabilities`.
        adapt: Adapt the model to each scan, by the method `"auto"`.
        method: Adapt it by this method.
        device: Where the network runs. None prefers a GPU.
        overwrite: Predict every scan, and replace existing predictions.
        sharded: Share the scans among the processes that `torchrun` started, which must all make this call.
        progress: Told of each scan.

    Returns:
        The label maps, in the order of the scans' names.

    Raises:
        InputError: The model is unusable or an output of another origin exists, before anything is written.
            Or some scans are unusable, after all the others are written.
    """
    method = "auto" if adapt and method is None else method
    device = rank_device() if sharded and device is None else device
    loaded = Model(model, device=device, probabilities=probabilities, method=method)
    paths = map(Path, [inputs] if isinstance(inputs, str | Path) else inputs)
    rejected: dict[Path, InputError] = {}
    found = find_scans(paths, channels=loaded.plan.channel_endings, reject=rejected.__setitem__)
    saver = SaveImageVolumed(out, overwrite, format, loaded.plan)
    batch = PredictionBatch(loaded, saver, probabilities=probabilities)
    written = {}
    for scan in found:
        try:
            written[scan] = batch.outputs(scan)["pred"]
        except InputError as error:
            rejected[scan] = error
    scans, total = list(written), len(written) + len(rejected)
    with joined_ranks() if sharded else nullcontext():
        share = scans[rank() :: rank_count()] if sharded else scans
        missing = [scan for scan in share if not batch.is_done(scan)]
        if kept := len(share) - len(missing):
            progress("Kept from before", kept, kept)
        try:
            if not sharded or rank() == 0:
                for scan, cause in rejected.items():
                    batch.fail(scan, str(cause))
            for done, scan in enumerate(missing, start=1):
                batch.add(scan)
                progress("Predicting", done, len(missing))
            if sharded:  # `torchrun` stops all ranks when one fails, so none may report a failure early.
                batch.failures = [failure for theirs in gather(batch.failures) for failure in theirs]
        finally:
            batch.write_report()
        if sharded:
            gather("reported")
    failures = batch.failures
    if 0 < len(failures) < total:
        failures.append(f"The other {total - len(failures)} of {total} scans were predicted.")
    if failures:
        raise InputError("\n".join(failures))
    return list(written.values())
