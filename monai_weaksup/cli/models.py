"""The commands that make a model from a model: `adapt`, `few-shot`, `export` and `upgrade`."""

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


def export(
    model: Annotated[Path, typer.Argument(help="The folder of a trained bundle.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .ts (TorchScript), .onnx or .zip file.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a model as TorchScript, ONNX or a zipped bundle, checked against the original."""
    difference = weaksup.export(model, out=out, overwrite=overwrite)
    print(plain(f"Its logits differ from the model's by {difference:.1e} of the largest.\nExport: {out}"))


def upgrade(model: Annotated[Path, typer.Argument(help="The folder of a bundle.")]) -> None:
    """Rewrite an earlier release's bundle for MONAI's bundle CLI. The other commands read it as it is."""
    kept = weaksup.upgrade(model)
    print(plain(f"Upgraded {model}.\nEarlier configs: {kept}" if kept else f"{model} is up to date."))
