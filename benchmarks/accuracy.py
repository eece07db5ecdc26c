"""Train with default settings for a time budget, and score the model on held-out cases.

    python benchmarks/accuracy.py DATASET.yaml VAL --minutes N

`VAL` holds `images` and `labels`. The time is that of the whole `weaksup train` process.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from monai_weaksup import evaluate, predict
from monai_weaksup.bundle import Model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--minutes", required=True)
    parser.add_argument("--seed", default="0")
    parser.add_argument("--keep", type=Path, help="a new folder for the model and its predictions")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        options = ["--out", folder / "model", "--minutes", args.minutes, "--seed", args.seed]
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "monai_weaksup", "train", args.dataset, *options], check=True)
        seconds = time.perf_counter() - start
        predict(folder / "model", args.val / "images", out=folder / "predictions")
        scores, plan = evaluate(folder / "predictions", args.val / "labels"), Model(folder / "model").plan
    steps = plan.schedule.steps
    per_class = ", ".join(f"{summary.dice:.3f}" for summary in scores.classes.values())
    print("| Budget | Seconds taken | Steps | Mean Dice | Per class |\n|---|---|---|---|---|")
    print(f"| {args.minutes} min | {seconds:.0f} | {steps} | {scores.mean_dice:.4f} | {per_class} |")


if __name__ == "__main__":
    main()
