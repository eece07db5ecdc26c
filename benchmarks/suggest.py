"""Score what `weaksup suggest` chooses.

    python benchmarks/suggest.py DATASET.yaml VAL [--picks N] [--steps N]
    python benchmarks/suggest.py DATASET.yaml VAL --model MODEL

The first trains on the five suggested scans alone, and on random picks of five. The second compares a model's
doubt on `VAL` with its real errors. The dataset file has full masks, and `VAL` holds `images` and `labels`.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from scipy.stats import spearmanr

from monai_weaksup import suggest, train
from monai_weaksup.bundle import Model
from monai_weaksup.data import Case, DatasetSpec, load_dataset
from monai_weaksup.io import read_labels
from monai_weaksup.plan import LabelSpace

COUNT = 5
SEEDS = 3


def write_subset(path: Path, cases: Sequence[Case], classes: LabelSpace) -> Path:
    """Write a dataset file that lists these cases, with their first annotation, and no other image."""
    sources = [case.annotations[0] for case in cases]
    content = {
        "images": [str(case.image) for case in cases],
        "annotations": [{"path": str(s.path), "unlabelled": str(s.unlabelled)} for s in sources],
        "classes": dict(
            zip(classes.names, (classes.painted_background or 0, *classes.values[1:]), strict=True)
        ),
    }
    path.write_text(json.dumps(content))
    return path


def predict_and_read(model: Model, image: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return a scan's prediction, and its reference from the folder `labels` beside its own."""
    return model.predict(image)["pred"][0].numpy(), read_labels(image.parents[1] / "labels" / image.name).data


def dice(model: Model, prediction: np.ndarray, reference: np.ndarray) -> float:
    masks = [(prediction == value, reference == value) for value in model.plan.classes.values[1:]]
    return float(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in masks]))


def mean_dice(model: Model, images: Sequence[Path]) -> float:
    return float(np.mean([dice(model, *predict_and_read(model, image)) for image in images]))


def compare_picks(dataset: DatasetSpec, images: Sequence[Path], picks: int, steps: int) -> None:
    def score(cases: Sequence[Case], seed: int) -> float:
        with tempfile.TemporaryDirectory() as scratch:
            subset = write_subset(Path(scratch, "dataset.yaml"), cases, dataset.classes)
            train(subset, out=Path(scratch, "model"), steps=steps, seed=seed)
            return mean_dice(Model(Path(scratch, "model")), images)

    chosen = {each.image for each in suggest([case.image for case in dataset.cases], count=COUNT)}
    rng = np.random.default_rng(0)
    subsets = {
        "Suggested": [[case for case in dataset.cases if case.image in chosen]] * min(SEEDS, picks),
        "Random": [rng.choice(np.array(dataset.cases), COUNT, replace=False).tolist() for _ in range(picks)],
    }
    print("| Scans | Mean Dice | Each run |\n|---|---|---|")
    for name, runs in subsets.items():
        scores = [score(cases, run % SEEDS) for run, cases in enumerate(runs)]
        print(f"| {name} | {np.mean(scores):.3f} | {', '.join(f'{s:.3f}' for s in scores)} |", flush=True)


def compare_doubt(root: Path, images: Sequence[Path]) -> None:
    model, rows = Model(root), []
    for each in suggest(images, model=root, count=len(images)):
        prediction, reference = predict_and_read(model, each.image)
        wrong, structure = prediction != reference, (prediction > 0) | (reference > 0)
        across = tuple({0, 1, 2} - {each.spots[0].axis})
        errors = wrong.sum(across)
        to_voxels = np.linalg.inv(read_labels(each.image.parents[1] / "labels" / each.image.name).affine)
        voxels = np.rint(apply_affine(to_voxels, [spot.position for spot in each.spots])).astype(int)
        rows.append(
            (
                each.doubt,
                dice(model, prediction, reference),
                errors[[spot.slice for spot in each.spots]].mean() / errors[structure.any(across)].mean(),
                wrong[tuple(voxels.T)].mean(),
                wrong[structure].mean(),
            )
        )
    doubt, scores, gain, hits, chance = np.transpose(rows)
    print("| Measure | Value |\n|---|---|")
    print(f"| Rank correlation of doubt with 1 - Dice | {spearmanr(doubt, -scores).statistic:.2f} |")
    print(
        f"| Dice of the first {COUNT} scans, and of all | {scores[:COUNT].mean():.3f}, {scores.mean():.3f} |"
    )
    print(f"| Errors on a suggested slice, over those on any slice of the structure | {gain.mean():.2f} |")
    print(f"| Points that are wrong, and voxels of the structure | {hits.mean():.0%}, {chance.mean():.0%} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--picks", type=int, default=9)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--model", type=Path)
    args = parser.parse_args()
    images = sorted((args.val / "images").iterdir())
    if args.model:
        compare_doubt(args.model, images)
    else:
        compare_picks(load_dataset(args.dataset), images, args.picks, args.steps)


if __name__ == "__main__":
    main()
