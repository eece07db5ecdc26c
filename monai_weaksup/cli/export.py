"""The `export` command."""

from pathlib import Path
from typing import Annotated

import typer

import monai_weaksup as weaksup
from monai_weaksup.cli.options import Overwrite
from monai_weaksup.cli.terminal import plain


def export(
    model: Annotated[Path, typer.Argument(help="The folder of a trained bundle.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .ts (TorchScript), .onnx or .zip file.")],
    overwrite: Overwrite = False,
) -> None:
    """Write a model as TorchScript, ONNX or a zipped bundle, checked against the original."""
    difference = weaksup.export(model, out=out, overwrite=overwrite)
    print(plain(f"Its logits differ from the model's by {difference:.1e} of the largest.\nExport: {out}"))
