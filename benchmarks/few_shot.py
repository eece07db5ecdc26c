"""Score every few-shot method on classes that the frozen network was not trained for.

    python benchmarks/few_shot.py DATASET.yaml VAL --model MODEL
    python benchmarks/few_shot.py DATASET.yaml VAL --hold-out CLASS

The first takes all classes of the dataset file as new, and a model of other anatomy. The second trains
a model briefly on the last 40 cases, with one class erased from their full masks, and asks for that class.
`VAL` holds `images` and `labels`.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from suggest import mean_dice, write_subset

from monai_weaksup import few_shot, train
from monai_weaksup.bundle import Model
from monai_weaksup.data import AnnotationSource, Case, load_dataset
from monai_weaksup.inference.few_shot.methods import METHODS
from monai_weaksup.io import Volume, read_labels, write_volume
from monai_weaksup.plan import LabelSpace

SHOTS = (1, 5)
TRAINING_CASES, TRAINING_STEPS = 40, 300


def keep_classes(
    folder: Path, cases: Sequence[Case], classes: LabelSpace, names: set[str]
) -> tuple[list[Case], LabelSpace]:
    """Write full masks in which only the named classes are left."""
    kept = {name: value for name, value in zip(classes.names, classes.values, strict=True) if name in names}
    erased = []
    for case in cases:
        mask, path = read_labels(case.annotations[0].path), folder / f"{case.name}.nii"
        write_volume(path, Volume(mask.data * np.isin(mask.data, list(kept.values())), mask.affine))
        erased.append(replace(case, annotations=(AnnotationSource(path, None),)))
    return erased, LabelSpace(tuple(kept), tuple(kept.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("val", type=Path)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--model", type=Path)
    source.add_argument("--hold-out", metavar="CLASS")
    parser.add_argument("--draws", type=int, default=3, help="random support sets per number of shots")
    parser.add_argument("--every", type=int, default=1, help="score every n-th scan")
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    args = parser.parse_args()
    dataset, images = load_dataset(args.dataset), sorted((args.val / "images").iterdir())[:: args.every]
    cases, classes, frozen = list(dataset.cases), dataset.classes, args.model
    scores = {method: {shots: [] for shots in SHOTS} for method in args.methods}
    seconds, rng = dict.fromkeys(args.methods, 0.0), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if args.hold_out:
            frozen, others = folder / "frozen", set(classes.names) - {args.hold_out}
            seen = keep_classes(folder / "seen", cases[-TRAINING_CASES:], classes, others)
            train(write_subset(folder / "seen.yaml", *seen), out=frozen, steps=TRAINING_STEPS)
            new = {classes.names[0], args.hold_out}
            cases, classes = keep_classes(folder / "new", cases[:-TRAINING_CASES], classes, new)
        for shots in np.repeat(SHOTS, args.draws).tolist():
            chosen = rng.choice(np.array(cases), shots, replace=False).tolist()
            support = write_subset(folder / "support.yaml", chosen, classes)
            few_shot(frozen, support, out=folder / "model", overwrite=True)
            model = Model(folder / "model")
            for method in args.methods:
                model.inferer.inferer.method, start = method, time.process_time()
                scores[method][shots].append(mean_dice(model, images))
                seconds[method] += (time.process_time() - start) / (len(images) * len(SHOTS) * args.draws)
    print("| Method | 1 shot | 5 shots | CPU seconds per scan |\n|---|---|---|---|")
    for method, by_shots in scores.items():
        cells = (f"{np.mean(s):.3f} ({min(s):.2f} to {max(s):.2f})" for s in by_shots.values())
        print(f"| `{method}` | {' | '.join(cells)} | {seconds[method]:.2f} |")


if __name__ == "__main__":
    main()
