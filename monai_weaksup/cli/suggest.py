"""The `suggest` command."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import monai_weaksup as weaksup
from monai_weaksup.cli.options import Device, Overwrite
from monai_weaksup.cli.terminal import plain, progress_bars

_MARKUPS_FOLDER = Path("weaksup_suggest")


def suggest(
    inputs: Annotated[list[Path], typer.Argument(help="A dataset file, or scans and folders of scans.")],
    count: Annotated[int, typer.Option(help="The most scans to suggest.")] = 5,
    model: Annotated[Path | None, typer.Option(help="Suggest where this bundle is unsure.")] = None,
    slices: Annotated[int, typer.Option(help="With a model, the most slices per scan.")] = 3,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help=f"With a model, the folder for markups: {_MARKUPS_FOLDER} by default."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the suggestions as JSON.")] = False,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Say which scans to annotate next and, with a model, where to paint."""
    with progress_bars() as progress:
        suggestions = weaksup.suggest(
            inputs,
            count=count,
            model=model,
            slices=slices,
            out=out or (model and _MARKUPS_FOLDER),
            device=device,
            overwrite=overwrite,
            progress=progress,
        )
    if as_json:
        print(json.dumps([asdict(each) for each in suggestions], indent=2, default=str))
        return
    if not suggestions:
        print("The model is sure of every voxel that has no stroke. That does not mean that it is right.")
    for rank, each in enumerate(suggestions, start=1):
        reason = f"stands for {each.stands_for} of the scans" if model is None else f"doubt {each.doubt:.3f}"
        print(plain(f"{rank}. {each.image} ({reason})"))
        for spot in each.spots:
            print(plain(f"   Slice {spot.slice} of axis {spot.axis}: {' or '.join(spot.classes)}?"))
        if each.markups:
            print(plain(f"   Markups: {each.markups}"))
