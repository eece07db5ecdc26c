"""The `adapt` command."""

from pathlib import Path
from typing import Annotated

import typer

import monai_weaksup as weaksup
from monai_weaksup.cli.options import Device, Overwrite
from monai_weaksup.cli.terminal import plain, progress_bars


def adapt(
    model: Annotated[Path, typer.Argument(help="A trained bundle: ours, or any MONAI segmentation bundle.")],
    inputs: Annotated[list[Path], typer.Argument(help="The new site's scans, or folders of them.")],
    out: Annotated[Path, typer.Option(metavar="MODEL2", help="The folder of the new bundle.")],
    method: Annotated[
        str, typer.Option(metavar="NAME", help="auto, norm, tent, adami, shape or lame.")
    ] = "auto",
    priors: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A YAML file with 'priors', as in a dataset file.")
    ] = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Adapt a model to a new scanner, without labels or the training data."""
    with progress_bars() as progress:
        record = weaksup.adapt(
            model,
            inputs,
            out=out,
            method=method,
            priors=priors,
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    print(plain(f"{record}\nModel: {out}"))
