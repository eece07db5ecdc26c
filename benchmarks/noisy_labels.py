"""Train on simulated faulty masks, and score the model and its list of suspect annotations.

    python benchmarks/noisy_labels.py DATA (--minutes N | --steps N) [--runs RUN ...]

`DATA` holds `train` and `val`, each with `images` and `labels`, whose classes are 1, 2 and so on.

    corrupted        30% of the masks are shifted, eroded or swapped; with DivideMix
    corrupted-plain  the same without it
    clean            the true masks, with DivideMix
    clean-plain      the same without it
    fused            three simulated raters and the label model
    majority         their majority vote
"""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import yaml
from corruptions import CORRUPTIONS, PANELS, corrupt, rate

from monai_weaksup import evaluate, predict, train
from monai_weaksup.bundle import run_folder
from monai_weaksup.data.label_model import majority_vote
from monai_weaksup.engines.methods.dividemix import SUSPECTS
from monai_weaksup.io import Volume, find_masks, read_labels, scan_name, write_volume
from monai_weaksup.io.tables import read_table

_RUNS = ("corrupted", "corrupted-plain", "clean", "clean-plain", "fused", "majority")
_CORRUPTED_SHARE = 0.3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--minutes", type=float)
    budget.add_argument("--steps", type=int)
    parser.add_argument("--runs", nargs="+", choices=_RUNS, default=_RUNS[:1])
    parser.add_argument("--panel", choices=PANELS, default="one expert", help="the simulated raters")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a new folder for the labels, models and predictions")
    args = parser.parse_args()
    print(
        f"| Run | Steps | Mean Dice | Per class | Corrupted listed | Clean listed | By kind |\n{'|---' * 7}|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for run in args.runs:
            folder = (args.keep or Path(scratch)) / run
            kinds = _write_dataset(run, args, folder)
            plan = train(folder, out=folder / "model", minutes=args.minutes, steps=args.steps, seed=args.seed)
            predict(folder / "model", args.data / "val" / "images", out=folder / "predictions")
            scores = evaluate(folder / "predictions", args.data / "val" / "labels")
            per_class = ", ".join(f"{summary.dice:.3f}" for summary in scores.classes.values())
            listed = _listed(run_folder(folder / "model") / SUSPECTS, kinds)
            print(
                f"| {run} | {plan.schedule.steps} | {scores.mean_dice:.4f} | {per_class} | {listed} |",
                flush=True,
            )


def _write_dataset(run: str, args: argparse.Namespace, folder: Path) -> dict[str, str]:
    """Write a run's labels and dataset file, and return what was done to each case."""
    files, rng = find_masks([args.data / "train" / "labels"]), np.random.default_rng(args.seed)
    count = round(_CORRUPTED_SHARE * len(files)) if run.startswith("corrupted") else 0
    kinds = dict(zip(rng.permutation(len(files))[:count].tolist(), itertools.cycle(CORRUPTIONS)))
    volumes = [read_labels(file) for file in files]
    for index, (file, volume) in enumerate(zip(files, volumes, strict=True)):
        sources, spacing = [volume.data], volume.grid.spacing
        if index in kinds:
            other = volumes[index - len(files) // 2].data
            sources = [corrupt(kinds[index], volume.data, other, spacing, rng)]
        elif run in {"fused", "majority"}:
            sources = [rate(volume.data, spacing, rng, **rater) for rater in PANELS[args.panel]]
            sources = sources if run == "fused" else [majority_vote(np.stack(sources))]
        for number, labels in enumerate(sources):
            write_volume(folder / f"labels{number}" / file.name, Volume(np.int16(labels), volume.affine))
    content = {
        "images": str((args.data / "train" / "images").resolve()),
        "annotations": [f"labels{number}" for number in range(len(sources))],
        "classes": {"background": 0} | {f"class_{k}": k for k in range(1, volumes[0].data.max() + 1)},
        "unlabelled": -1,
        "fusion": "label_model" if run == "fused" else "none",
        "methods": {"noisy_labels": "dividemix" if run in {"corrupted", "clean"} else "none"},
    }
    (folder / "dataset.yaml").write_text(yaml.safe_dump(content), "utf-8")
    return {scan_name(file): kinds.get(index, "clean") for index, file in enumerate(files)}


def _listed(path: Path, kinds: dict[str, str]) -> str:
    """Return the cells that say how many cases of each kind a list of suspects names."""
    if not path.exists():
        return " | | "
    named, total = (
        Counter(kinds[name] for name in {row[0] for row in read_table(path)[1:]}),
        Counter(kinds.values()),
    )
    clean = named.pop("clean", 0), total.pop("clean")
    shares = [
        f"{n} of {of} ({n / of:.0%})" if of else "" for n, of in ((named.total(), total.total()), clean)
    ]
    return " | ".join([*shares, ", ".join(f"{kind} {named[kind]}/{total[kind]}" for kind in sorted(total))])


if __name__ == "__main__":
    main()
