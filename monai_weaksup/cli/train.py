"""The `train` command."""

import time
from pathlib import Path
from typing import Annotated

import typer

import monai_weaksup as weaksup
from monai_weaksup.cli.options import Device, Overwrite, Seed
from monai_weaksup.cli.terminal import plain, progress_bars
from monai_weaksup.startup import import_quickly

_EXIT_SECONDS = 1.5  # Python takes about this long to start and to unload torch.


def train(
    dataset: Annotated[Path, typer.Argument(help="The dataset file.")],
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The folder of the new bundle.")],
    minutes: Annotated[
        float | None, typer.Option(help="The budget for the whole command: 10 by default.")
    ] = None,
    steps: Annotated[int | None, typer.Option(help="Train for this many steps instead.")] = None,
    hold_out: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="Validate on this share of the patients, such as 0.2."),
    ] = None,
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="MODEL", help="Fine-tune this model, also onto new classes."),
    ] = None,
    teacher: Annotated[
        Path | None, typer.Option(metavar="MODEL", help="Distil this model into one of half its width.")
    ] = None,
    seed: Seed = 0,
    device: Device = None,
    overwrite: Overwrite = False,
) -> None:
    """Train a 3D U-Net from scribbles, seeds, boxes, descriptors or full masks. Run it again to resume."""
    started = time.monotonic() - _EXIT_SECONDS
    import_quickly("monai_weaksup.workflows.train")
    with progress_bars() as progress:
        plan = weaksup.train(
            dataset,
            out=out,
            minutes=minutes,
            steps=steps,
            hold_out=hold_out,
            source=source,
            teacher=teacher,
            seed=seed,
            device=device,
            overwrite=overwrite,
            progress=progress,
            started=started,
        )
    patch, spacing = (
        "x".join(f"{x:.3g}" for x in sizes)
        for sizes in (plan.schedule.patch_size, plan.preprocessing.spacing)
    )
    print(f"Trained for {plan.schedule.steps} steps on patches of {patch} voxels at {spacing} mm.")
    if plan.schedule.methods:
        print(f"Methods: {', '.join(plan.schedule.methods)}.")
    from monai_weaksup.workflows.training_report import find_report

    report, scores = find_report(out)
    print(*map(plain, scores), plain(f"Model: {out}\nReport: {report}"), sep="\n")
