"""The `few-shot` command."""

from pathlib import Path
from typing import Annotated

import typer

import monai_weaksup as weaksup
from monai_weaksup.cli.options import Device, Overwrite
from monai_weaksup.cli.terminal import plain, progress_bars


def few_shot(
    model: Annotated[Path, typer.Argument(help="A bundle from `weaksup train`, for any classes.")],
    support: Annotated[Path, typer.Argument(help="A dataset file with a few annotated scans.")],
    out: Annotated[Path, typer.Option(metavar="MODEL2", help="The folder of the new bundle.")],
    method: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="combined, mixture, prototypes, laplacianshot, tim, alpha-tim or repri."
        ),
    ] = "combined",
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Segment a new structure from one to five annotated scans, without training."""
    with progress_bars() as progress:
        plan = weaksup.few_shot(
            model, support, out=out, method=method, device=device, overwrite=overwrite, progress=progress
        )
    print(plain(f"Segments {', '.join(plan.classes.names[1:])} by the method {method}.\nModel: {out}"))
