"""The commands and their options. Each calls the function of its name, which imports torch only then."""

import json
import os
import sys
import warnings
from collections.abc import Callable
from enum import Enum
from functools import wraps
from pathlib import Path
from typing import Annotated

import typer

import monai_weaksup as weaksup
from monai_weaksup.cli.models import adapt, export, few_shot, upgrade
from monai_weaksup.cli.options import Device, OutFolder, Overwrite, Seed
from monai_weaksup.cli.suggest import suggest
from monai_weaksup.cli.terminal import ask, plain, progress_bars, show_audit, show_scores, show_warning
from monai_weaksup.cli.train import train
from monai_weaksup.memory import OUT_OF_MEMORY, is_out_of_memory
from monai_weaksup.startup import import_quickly

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


class Kind(str, Enum):
    """What `simulate` draws."""

    scribbles = "scribbles"
    points = "points"
    boxes = "boxes"
    descriptors = "descriptors"


class Format(str, Enum):
    """What `predict` writes."""

    nifti = "nifti"
    seg_nrrd = "seg.nrrd"
    dicom_seg = "dicom-seg"


def main() -> None:
    """Run `weaksup`. A mistake in the input, or a lack of memory, ends in one message and exit status 1."""
    warnings.showwarning = show_warning
    try:
        app()
    except weaksup.InputError as error:
        sys.exit(f"Error: {plain(error)}")
    except Exception as error:
        if is_out_of_memory(error):
            sys.exit(f"Error: {OUT_OF_MEMORY}")
        if isinstance(error, FloatingPointError | OSError):
            sys.exit(f"Error: {plain(error)}")
        raise


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Add a command, which imports the workflow of its name only once its arguments are parsed."""

    @wraps(function)
    def run(**options: object) -> None:
        import_quickly(f"monai_weaksup.workflows.{function.__name__}")
        function(**options)

    return app.command()(run)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(weaksup.__version__)
        raise typer.Exit


@app.callback()
def _(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Train 3D segmentation networks from scribbles. Research software, not a medical device."""


@command
def demo(out: OutFolder = Path("weaksup_demo"), device: Device = None, overwrite: Overwrite = False) -> None:
    """Scribble on phantoms, train, predict and score, in about a minute."""
    with progress_bars() as progress:
        result = weaksup.demo(out=out, device=device, overwrite=overwrite, progress=progress)
    print("Trained on simulated scribbles, and scored against the full masks of other phantoms:")
    show_scores(result.evaluation)
    print(f"Picture: {result.picture}\nModel: {result.model}\nDataset file: {result.dataset_file}")
    print(*(f"Report: {report}" for report in result.reports), sep="\n")


@command
def check(
    dataset: Annotated[Path, typer.Argument(help="The dataset file, or a folder to draft one for.")],
    out: OutFolder = Path("weaksup_check"),
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """List all that is wrong with a data set, and write a report with a picture of each case."""
    at_terminal = sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()
    with progress_bars() as progress:
        result = weaksup.check(
            dataset,
            out=out,
            device=device,
            overwrite=overwrite,
            ask=ask if at_terminal else None,
            progress=progress,
        )
    show_audit(result.audit)
    print(plain(f"Dataset file: {result.dataset}\nReport: {result.report}"))
    raise typer.Exit(1 if result.audit.at("error") else 0)


app.command()(train)  # Its budget includes the import.


@command
def predict(
    model: Annotated[Path, typer.Argument(help="The folder of a trained bundle.")],
    inputs: Annotated[list[Path], typer.Argument(help="Scans, or folders of scans.")],
    out: OutFolder,
    format: Annotated[Format, typer.Option(help="dicom-seg is for scans that are DICOM.")] = Format.nifti,
    adapt: Annotated[bool, typer.Option("--adapt", help="Adapt the model to each scan.")] = False,
    method: Annotated[
        str | None, typer.Option(metavar="NAME", help="Adapt by this method, not by auto.")
    ] = None,
    probabilities: Annotated[bool, typer.Option("--probabilities", help="Also write them.")] = False,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Segment scans with a trained model. Running it again does only what is missing."""
    with progress_bars() as progress:
        written = weaksup.predict(
            model,
            inputs,
            out=out,
            format=format.value,
            probabilities=probabilities,
            adapt=adapt,
            method=method,
            device=device,
            overwrite=overwrite,
            sharded="TORCHELASTIC_RUN_ID" in os.environ,  # `torchrun` sets it.
            progress=progress,
        )
    from monai_weaksup.reports.predictions import REPORT
    from monai_weaksup.reports.volume_table import VOLUMES

    print(plain(f"Predictions: {len(written)} in {out}\nVolumes: {out / VOLUMES}\nReport: {out / REPORT}"))


command(adapt)
command(few_shot)
command(suggest)
command(export)
command(upgrade)


@command
def evaluate(
    predictions: Annotated[Path, typer.Argument(help="A label map, or a folder of them.")],
    references: Annotated[Path, typer.Argument(help="The full masks of the same names.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print every score as JSON.")] = False,
    tolerance_mm: Annotated[float, typer.Option(help="The tolerance of surface Dice.")] = 2.0,
    missing_as_empty: Annotated[
        bool,
        typer.Option(
            "--missing-as-empty/--skip-missing",
            help="Score a reference without a prediction as missed, or leave it out.",
        ),
    ] = True,
    ignore: Annotated[
        int | None, typer.Option(metavar="VALUE", help="The references' value for what was not annotated.")
    ] = None,
    classes: Annotated[
        list[str] | None,
        typer.Option("--class", metavar="VALUE=NAME", help="Name a label value. Repeatable."),
    ] = None,
) -> None:
    """Score predictions against full masks."""
    pairs = [text.partition("=")[::2] for text in classes or ()]
    if not all(value.isdecimal() and name for value, name in pairs):
        raise typer.BadParameter("expected VALUE=NAME, as in 1=liver.", param_hint="--class")
    names = {int(value): name for value, name in pairs} or None
    scores = weaksup.evaluate(
        predictions,
        references,
        tolerance_mm=tolerance_mm,
        missing_as_empty=missing_as_empty,
        class_names=names,
        ignore=ignore,
    )
    if as_json:
        print(json.dumps(scores.to_json(), indent=2))
    else:
        show_scores(scores, per_case=True)


@command
def complete(
    image: Annotated[Path, typer.Argument(help="The scan.")],
    annotation: Annotated[Path, typer.Argument(help="Its strokes or points.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The mask to write.")],
    model: Annotated[
        Path | None, typer.Option(help="Correct this bundle's prediction by the strokes.")
    ] = None,
    background: Annotated[int | None, typer.Option(help="The value of background strokes.")] = None,
    unlabelled: Annotated[int | None, typer.Option(help="The value of unpainted voxels.")] = None,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn one scan's strokes into a full mask, without training."""
    result = weaksup.complete(
        image,
        annotation,
        out=out,
        model=model,
        background=background,
        unlabelled=unlabelled,
        device=device,
        overwrite=overwrite,
    )
    strokes = "" if result.background is None else f" and {result.background} as background"
    print(f"Read {result.unlabelled} as unpainted{strokes}.\nMask: {out}")


@command
def simulate(
    masks: Annotated[Path, typer.Argument(help="A full mask, or a folder of them.")],
    out: OutFolder,
    kind: Annotated[Kind, typer.Option(help="What to draw.")] = Kind.scribbles,
    images: Annotated[Path | None, typer.Option(help="The masks' scans, to get a dataset file too.")] = None,
    slice_step: Annotated[int | None, typer.Option(help="Scribble on every n-th slice.")] = None,
    axis: Annotated[int | None, typer.Option(help="Scribble on slices across this array axis.")] = None,
    points: Annotated[int | None, typer.Option(help="Points per structure.")] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Draw simulated scribbles, points, boxes or shape descriptors from full masks."""
    result = weaksup.simulate(
        masks,
        out=out,
        kind=kind.value,
        images=images,
        slice_step=slice_step,
        axis=axis,
        points=points,
        seed=seed,
        overwrite=overwrite,
    )
    print(f"Simulated {kind.value}: {len(result.annotations)} files in {out}")
    if result.background is not None:
        print(f"Background is {result.background}, and unpainted is 0.")
    if result.dataset_file:
        print(f"Dataset file: {result.dataset_file}")
