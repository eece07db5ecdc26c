"""Train with annotations on a few scans only, by each method that uses the others, and print a table.

    python benchmarks/few_labels.py DATASET.yaml VAL --annotated 1 --steps 400
    python benchmarks/few_labels.py DATASET.yaml VAL --annotated 1 --minutes 10 --methods none auto

The first `--annotated` scans in order of name keep their annotation. `VAL` holds `images` and `labels`.
`--source` adds fine-tuning, and `--teacher` distillation.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import get_args
from unittest.mock import patch

import yaml

from monai_weaksup import evaluate, predict, train
from monai_weaksup.data import Capacity, load_dataset
from monai_weaksup.data.dataset.methods import PretrainingMethod, UnannotatedMethod

PRETRAINING = get_args(PretrainingMethod)
METHODS = ["none", *(name for name in get_args(UnannotatedMethod) if name != "distillation"), *PRETRAINING]


def write_dataset(source: Path, path: Path, kept: slice, method: str) -> Path:
    """Write a dataset file like `source`, with the annotations of only some cases."""
    content, cases = yaml.safe_load(source.read_bytes()), load_dataset(source).cases
    content["images"] = [str(case.image) for case in cases]
    content["annotations"] = [str(each.path) for case in cases[kept] for each in case.annotations]
    is_pretraining = method in PRETRAINING
    content["methods"] = {"unannotated": "none", "pretraining" if is_pretraining else "unannotated": method}
    path.write_text(yaml.safe_dump(content), "utf-8")
    return path


def run(args: argparse.Namespace, name: str, method: str, **options: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, kept = Path(scratch), slice(args.skip, args.skip + args.annotated)
        dataset, start = write_dataset(args.dataset, folder / "dataset.yaml", kept, method), time.monotonic()
        capacity = Capacity.of if args.minutes else lambda *_: Capacity.of_cpu(args.core_minutes)
        with patch.object(Capacity, "of", capacity):
            plan = train(dataset, out=folder / "model", minutes=args.minutes, steps=args.steps, **options)
        seconds = time.monotonic() - start
        predict(folder / "model", args.val / "images", out=folder / "predictions")
        scores = evaluate(folder / "predictions", args.val / "labels")
    per_class = ", ".join(f"{summary.dice:.3f}" for summary in scores.classes.values())
    print(
        f"| {name} | {plan.schedule.steps} | {seconds:.0f} | {scores.mean_dice:.3f} | {per_class} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--annotated", type=int, default=1, metavar="SCANS")
    parser.add_argument("--skip", type=int, default=0, help="begin with a later scan")
    budget = parser.add_mutually_exclusive_group(required=True)
    budget.add_argument("--steps", type=int)
    budget.add_argument("--minutes", type=float)
    parser.add_argument("--core-minutes", type=float, default=4, help="sizes the network for --steps")
    parser.add_argument("--methods", nargs="*", choices=[*METHODS, "auto"], default=METHODS)
    parser.add_argument("--source", type=Path, help="a model to fine-tune")
    parser.add_argument("--teacher", type=Path, help="a model to distil")
    args = parser.parse_args()
    print("| Method | Steps | Seconds | Mean Dice | Per class |\n|---|---|---|---|---|")
    for method in args.methods:
        run(args, method, method)
    if args.source:
        run(args, "fine-tuning", "none", source=args.source)
    if args.teacher:
        run(args, "distillation", "distillation", teacher=args.teacher)


if __name__ == "__main__":
    main()
