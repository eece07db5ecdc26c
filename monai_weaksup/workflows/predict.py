"""Segmenting scans with a trained bundle."""

from __future__ import annotations

import warnings
from collections.abc import Iterable
from pathlib import Path

import torch

from monai_weaksup.bundle import Model
from monai_weaksup.errors import InputError
from monai_weaksup.inference import SaveImageVolumed
from monai_weaksup.inference.transforms import as_volume
from monai_weaksup.io import find_scans, scan_name
from monai_weaksup.reports.predictions import PredictionReport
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
    progress: Progress = silent,
) -> list[Path]:
    """Write a label map for each scan, with the scan's name and grid.

    Each also gets a row in `<out>/volumes.csv` and a picture in `<out>/report.html`, beside those of
    earlier calls. A volume outside the model's prior is flagged there, and with a warning.

    Args:
        model: The folder of a trained bundle.
        inputs: Scans, or folders of scans.
        out: The folder to write to.
        format: `"nifti"`, `"seg.nrrd"` for 3D Slicer, or `"dicom-seg"` for scans that are DICOM.
        probabilities: Also write each scan's class probabilities, to `<out>/probabilities`.
        adapt: Adapt the model to each scan, by the method `"auto"`.
        method: Adapt it by this method.
        device: Where the network runs. None prefers a GPU.
        overwrite: Replace existing predictions.
        progress: Told of each scan.

    Returns:
        The label maps, in the order of the scans' names.

    Raises:
        InputError: The model is unusable or an output exists, before anything is written. Or some scans
            are unusable, after all the others are written.
    """
    method = "auto" if adapt and method is None else method
    loaded = Model(model, device=device, probabilities=probabilities, method=method)
    paths = map(Path, [inputs] if isinstance(inputs, str | Path) else inputs)
    scans = find_scans(paths, channels=loaded.plan.channel_endings)
    save = SaveImageVolumed(out, overwrite, format, loaded.plan)
    written = [save.paths_for(scan, probabilities=probabilities)["pred"] for scan in scans]
    report = PredictionReport(Path(out), loaded.plan, overwrite=overwrite)
    failures = []
    try:
        for done, (scan, file) in enumerate(zip(scans, written, strict=True), start=1):
            try:
                prediction = save(loaded.predict(scan))
            except InputError as error:
                failures.append(str(error))
            else:
                image, labels = as_volume(prediction["image"]), as_volume(prediction["pred"][0])
                adaptation = str(prediction.get("adaptation") or "")
                for flag in report.add(scan_name(scan), file, image, labels, adaptation=adaptation):
                    warnings.warn(f"{scan_name(scan)}: {flag}", stacklevel=2)
            progress("Predicting", done, len(scans))
    finally:
        report.finish(failures)
    if 0 < len(failures) < len(scans):
        failures.append(f"The other {len(scans) - len(failures)} of {len(scans)} scans were predicted.")
    if failures:
        raise InputError("\n".join(failures))
    return written
