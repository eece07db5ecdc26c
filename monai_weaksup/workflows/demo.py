"""The whole job on phantoms, with nothing to download."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import torch

from monai_weaksup.data import load_dataset
from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.synthetic.phantom import PHANTOM_CLASSES, make_phantom
from monai_weaksup.errors import InputError
from monai_weaksup.io import read_image, read_labels, refuse_existing, write_volume
from monai_weaksup.io.receipts import Output
from monai_weaksup.reports.overlay import save_overlay
from monai_weaksup.reports.predictions import REPORT
from monai_weaksup.workflows.evaluate import evaluate
from monai_weaksup.workflows.evaluation import Evaluation
from monai_weaksup.workflows.predict import predict
from monai_weaksup.workflows.progress import Progress, silent
from monai_weaksup.workflows.simulate import simulate
from monai_weaksup.workflows.train import train
from monai_weaksup.workflows.training_report import find_report

_SEEDS = {"train": range(16), "val": range(16, 22)}
_KINDS = ("images", "labels")


@dataclass(frozen=True)
class Demo:
    """What the demo made.

    Attributes:
        evaluation: The scores on phantoms that were not trained on, against their full masks.
        picture: Scribbles, prediction and truth on one of those.
        model: The trained bundle.
        dataset_file: The dataset file that it was trained from.
        reports: The pages on the training and on the predictions.
    """

    evaluation: Evaluation
    picture: Path
    model: Path
    dataset_file: Path
    reports: tuple[Path, ...]


def demo(
    *,
    out: Path | str = "weaksup_demo",
    minutes: float = 0.7,
    device: str | torch.device | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Demo:
    """Make phantoms, simulate scribbles on them, train, predict and score.

    Args:
        out: The folder for all of it.
        minutes: The budget for training.
        device: Where the network runs. None prefers a GPU.
        overwrite: Write into `out` although it holds files, and replace an earlier demo's.
        progress: Told of each step.

    Raises:
        InputError: `out` holds files, or cannot be written.
    """
    out = Path(out)
    if not (out.is_dir() and not any(out.iterdir())):
        refuse_existing([out], overwrite)
    picture = Output(out / "overlay.png", "demo").require_replaceable(overwrite)
    phantoms = {
        (seed, kind): Output(out / split / kind / f"phantom_{seed:02}.nii.gz", "demo")
        for split, seeds in _SEEDS.items()
        for seed in seeds
        for kind in _KINDS
    }
    for phantom in phantoms.values():
        phantom.require_replaceable(overwrite)
    if not any(phantom.receipt for phantom in phantoms.values()):  # Then no earlier demo made these.
        for folder in ("model", "predictions", *_SEEDS):
            if (out / folder).exists():
                raise InputError(
                    f"{out / folder} already exists and is not the demo's. Choose another place."
                )
    for split, seeds in _SEEDS.items():
        for seed in seeds:
            for kind, volume in zip(_KINDS, make_phantom(seed), strict=True):
                with phantoms[seed, kind].writing() as staged:
                    write_volume(staged, volume)
        masks, images, scribbles = (out / split / kind for kind in ("labels", "images", "scribbles"))
        simulate(masks, images=images, out=scribbles, class_names=PHANTOM_CLASSES, overwrite=True)

    dataset_file, model = out / "train" / "scribbles" / "dataset.yaml", out / "model"
    train(dataset_file, out=model, minutes=minutes, device=device, overwrite=True, progress=progress)
    unseen, predicted = out / "val" / "images", out / "predictions"
    predictions = predict(model, unseen, out=predicted, device=device, overwrite=True, progress=progress)

    held_out = load_dataset(out / "val" / "scribbles" / "dataset.yaml")
    image = read_image(held_out.cases[0].image)
    strokes = read_annotation(held_out.cases[0], held_out.classes, image.grid)
    panels = {
        "Simulated scribbles (not trained on)": strokes,
        "Prediction": read_labels(predictions[0]).data,
        "Truth": read_labels(out / "val" / "labels" / predictions[0].name).data,
    }
    with picture.writing() as staged:
        save_overlay(staged, image, panels, held_out.classes.names)
    scores = evaluate(predicted, out / "val" / "labels", class_names=PHANTOM_CLASSES)
    reports = (find_report(model)[0], predicted / REPORT)
    return Demo(scores, picture.path, model, dataset_file, reports)
