"""Train nnU-Net with its ignore label on the CPU for a fixed time, and score it on a validation folder.

    python -m venv NNUNET && NNUNET/bin/pip install nnunetv2
    python benchmarks/nnunet.py DATASET.yaml VAL --python NNUNET/bin/python --minutes 10 --variant cpu

`VAL` holds `images/` and `labels/`. The budget buys training steps only: preprocessing, start-up and
prediction come on top. Runs that share `--work` preprocess once.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.dataset.load import DatasetSpec, load_dataset
from monai_weaksup.io import Volume, find_scans, read_image, read_labels, scan_name, write_volume
from monai_weaksup.plan import UNLABELLED, LabelSpace
from monai_weaksup.workflows.evaluate import evaluate

DATASET = "Dataset001_Benchmark"
WORKER = Path(__file__).with_name("nnunet_worker.py")


def fresh_folder(path: Path) -> Path:
    shutil.rmtree(path, ignore_errors=True)
    path.mkdir(parents=True)
    return path


def export_image(image: Volume, folder: Path, name: str) -> None:
    for index, channel in enumerate(image.data):
        write_volume(folder / f"{name}_{index:04d}.nii.gz", Volume(channel, image.affine))


def export_dataset(dataset: DatasetSpec, folder: Path) -> None:
    """Write the annotated cases in nnU-Net's layout, where the highest label means unlabelled."""
    images, annotations = fresh_folder(folder / "imagesTr"), fresh_folder(folder / "labelsTr")
    cases = [case for case in dataset.cases if case.annotations]
    labels = {name: index for index, name in enumerate(dataset.classes.names)}
    for case in cases:
        image = read_image(case.image)
        export_image(image, images, case.name)
        annotation = read_annotation(case, dataset.classes, image.grid)
        if (annotation == UNLABELLED).any():
            labels["ignore"] = len(dataset.classes)
            annotation = np.where(annotation == UNLABELLED, labels["ignore"], annotation)
        write_volume(annotations / f"{case.name}.nii.gz", Volume(annotation.astype(np.int16), image.affine))
    description = {
        "channel_names": dict.fromkeys(range(len(image.data)), "CT" if dataset.modality == ("ct",) else "MR"),
        "labels": labels,
        "numTraining": len(cases),
        "file_ending": ".nii.gz",
        "overwrite_image_reader_writer": "NibabelIO",
    }
    (folder / "dataset.json").write_text(json.dumps(description))


def restore_label_values(folder: Path, classes: LabelSpace) -> None:
    """Replace nnU-Net's consecutive labels with the values of the dataset file."""
    for path in folder.glob("*.nii.gz"):
        labels = read_labels(path)
        write_volume(path, Volume(np.array(classes.values, np.uint16)[labels.data], labels.affine))


def run_worker(python: Path, work: Path, *arguments: object) -> None:
    """Run one phase in nnU-Net's environment. Its output goes to stderr, which leaves stdout to the table."""
    folders = {f"nnUNet_{name}": str(work / name) for name in ("raw", "preprocessed", "results")}
    command = [str(part) for part in (python, WORKER, *arguments)]
    subprocess.run(command, env=os.environ | folders, stdout=sys.stderr, check=True)


@contextmanager
def timed(seconds: dict[str, float], phase: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[phase] = time.perf_counter() - start


def preprocess(dataset: DatasetSpec, args: argparse.Namespace, work: Path) -> float:
    """Plan and preprocess unless `work` has that done, and return the seconds that it took."""
    record = work / "preprocessing.json"
    source = repr((dataset.cases, dataset.classes, dataset.modality, args.configuration))
    if record.exists() and (done := json.loads(record.read_text()))["source"] == source:
        return done["seconds"]
    record.unlink(missing_ok=True)
    export_dataset(dataset, work / "raw" / DATASET)
    fresh_folder(work / "preprocessed" / DATASET)
    seconds: dict[str, float] = {}
    with timed(seconds, "seconds"):
        run_worker(args.python, work, "preprocess", DATASET, args.configuration)
    record.write_text(json.dumps({"source": source, **seconds}))
    return seconds["seconds"]


def benchmark(args: argparse.Namespace, work: Path) -> None:
    dataset = load_dataset(args.dataset)
    inputs, predictions = (fresh_folder(work / args.variant / name) for name in ("inputs", "predictions"))
    for path in find_scans([args.validation / "images"]):
        export_image(read_image(path), inputs, scan_name(path))
    report = work / args.variant / "training.json"

    seconds = {"preprocess": preprocess(dataset, args, work)}
    with timed(seconds, "train"):
        run_worker(
            args.python, work, "train", DATASET, args.configuration, args.variant, args.minutes, report
        )
    run = json.loads(report.read_text())
    with timed(seconds, "predict"):
        run_worker(args.python, work, "predict", run["model"], inputs, predictions)
    restore_label_values(predictions, dataset.classes)
    dice = evaluate(predictions, args.validation / "labels", missing_as_empty=True).mean_dice

    row = {
        "nnU-Net": run["version"],
        "Variant": args.variant,
        "Batch": f"{run['batch_size']} of {'x'.join(map(str, run['patch_size']))}",
        "Budget (min)": f"{args.minutes:g}",
        "Steps": run["steps"],
        **{f"{phase.capitalize()} (s)": f"{value:.0f}" for phase, value in seconds.items()},
        "Mean Dice": f"{dice:.3f}",
    }
    for cells in (row, ["---"] * len(row), row.values()):
        print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("validation", type=Path)
    parser.add_argument("--python", type=Path, required=True, help="an interpreter that has nnunetv2")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument(
        "--variant",
        choices=["planned", "cpu"],
        default="planned",
        help="as nnU-Net plans itself, or with batch 2 and half the filters",
    )
    parser.add_argument("--configuration", choices=["3d_fullres", "2d"], default="3d_fullres")
    parser.add_argument("--work", type=Path, help="a folder to keep the intermediate files in")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        benchmark(args, (args.work or Path(temporary)).absolute())


if __name__ == "__main__":
    main()
