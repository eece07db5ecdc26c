"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Device = Annotated[str | None, typer.Option(help="cpu, cuda or cuda:1. By default a GPU, if there is one.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace earlier outputs that nobody has changed.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
OutFolder = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")]
