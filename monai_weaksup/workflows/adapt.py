"""Adapting a trained bundle to the scans of a new site."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import yaml
from pydantic import BaseModel, ValidationError

from monai_weaksup.bundle import Model
from monai_weaksup.bundle.adapted import save_adapted
from monai_weaksup.bundle.destination import check_destination, delivering
from monai_weaksup.data.dataset.parsing import describe_syntax_error, load_yaml
from monai_weaksup.data.dataset.priors import Prior
from monai_weaksup.errors import InputError
from monai_weaksup.inference import Adaptation
from monai_weaksup.io import find_scans, read_document
from monai_weaksup.workflows.progress import Progress, silent

_MOST_SCANS = 12


def adapt(
    model: Path | str,
    inputs: Path | str | Iterable[Path | str],
    *,
    out: Path | str,
    method: str = "auto",
    priors: Path | str | None = None,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Adaptation:
    """Write a new bundle that suits a site's scans. It needs no labels, and not the training data.

    If the guard refuses every change, the new bundle predicts as the old one does, and the record says why.

    Args:
        model: The folder of one of our bundles, or of any MONAI segmentation bundle. It is left untouched.
        inputs: Scans, or folders of scans. Of more than 12, that many evenly spaced ones are used.
        out: The folder of the new bundle.
        method: `auto`, `norm`, `tent`, `adami`, `shape` or `lame`.
        priors: A YAML file, such as a dataset file, whose `priors` give the classes' `volume_ml`.
        device: Where the network runs. None prefers a GPU.
        overwrite: Replace the files of a bundle at `out`.
        progress: Told of each scan.

    Returns:
        What was done, and why.

    Raises:
        InputError: An argument or a file is wrong. Nothing is written then.
    """
    out = Path(out).resolve()
    check_destination(out, overwrite, source=Path(model))
    stated = None if priors is None else read_volume_priors(Path(priors))
    source = Model(model, device=device, method=method, volume_priors=stated)
    scans = find_scans(inputs, channels=source.plan.channel_endings)
    if not scans:
        raise InputError("There are no scans to adapt to.")
    scans = [scans[i] for i in np.linspace(0, len(scans) - 1, min(len(scans), _MOST_SCANS)).astype(int)]

    def images() -> Iterator[torch.Tensor]:
        for done, scan in enumerate(scans, start=1):
            yield source.prepare(scan)["image"][None].to(source.device)
            progress("Reading scans", done, len(scans))
        progress("Adapting", 0, 1)

    variant, record = source.inferer.adapt_to_site(images, source.network)
    progress("Adapting", 1, 1)
    with delivering(out, overwrite, source=source.root):
        save_adapted(source, out, variant.network, variant.corrections, record)
    return record


class _PriorsFile(BaseModel):
    priors: dict[str, Prior]


def read_volume_priors(path: Path) -> dict[str, list[float]]:
    """Return the volume ranges under `priors` in a YAML file, by class name.

    Raises:
        InputError: The file is unreadable, or states no valid range.
    """
    try:
        priors = _PriorsFile.model_validate(load_yaml(read_document(path))).priors
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (yaml.YAMLError, ValidationError) as error:
        cause = (
            error.errors()[0]["msg"] if isinstance(error, ValidationError) else describe_syntax_error(error)
        )
        raise InputError(f"{path} needs 'priors: {{CLASS: {{volume_ml: [1.5, 2.5]}}}}' ({cause}).") from error
    if volumes := {name: list(prior.volume_ml) for name, prior in priors.items() if prior.volume_ml}:
        return volumes
    raise InputError(f"No prior in {path} has a 'volume_ml', which is the one that adaptation uses.")
