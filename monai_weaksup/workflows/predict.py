"""Segmenting scans with a trained bundle."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import torch

from monai_weaksup.bundle import Model
from monai_weaksup.errors import InputError
from monai_weaksup.inference import SaveImageVolumed
from monai_weaksup.io import find_scans
from monai_weaksup.workflows.progress import Progress, silent


def predict(
    model: Path | str,
    inputs: Path | str | Iterable[Path | str],
    *,
    out: Path | str,
    probabilities: bool = False,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[Path]:
    """Write a label map for each scan, with the scan's name and grid.

    Args:
        model: The folder of a trained bundle.
        inputs: Scans, or folders of scans.
        out: The folder to write to.
        probabilities: Also write each scan's class probabilities, to `<out>/probabilities`.
        device: Where the network runs. None prefers a GPU.
        overwrite: Replace existing predictions.
        progress: Told of each scan.

    Returns:
        The label maps, in the order of the scans' names.

    Raises:
        InputError: The model is unusable or an output exists, before anything is written. Or some scans
            are unusable, after all the others are written.
    """
    scans = find_scans(map(Path, [inputs] if isinstance(inputs, str | Path) else inputs))
    save = SaveImageVolumed(out, overwrite)
    written = [save.paths_for(scan, probabilities=probabilities)["pred"] for scan in scans]
    loaded = Model(model, device=device, probabilities=probabilities)
    failures = []
    for done, scan in enumerate(scans, start=1):
        try:
            prediction = loaded.predict(scan)
        except InputError as error:
            failures.append(str(error))
        else:
            save(prediction)
        progress("Predicting", done, len(scans))
    if 0 < len(failures) < len(scans):
        failures.append(f"The other {len(scans) - len(failures)} of {len(scans)} scans were predicted.")
    if failures:
        raise InputError("\n".join(failures))
    return written
