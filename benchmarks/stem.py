"""Train for a number of steps with a stem before the U-Net, and without one, whatever the scans' size.

    python benchmarks/stem.py DATASET.yaml VAL [--steps N] [--networks stem plain]

`VAL` holds `images` and `labels`. Times are processor seconds, and training's cover the whole call.
"""

from __future__ import annotations

import argparse
import csv
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from monai_weaksup import evaluate, predict, train
from monai_weaksup.data import Capacity
from monai_weaksup.data.planning import rules
from monai_weaksup.startup import keep_freed_memory


def measure(dataset: Path, val: Path, steps: int, folder: Path) -> str:
    start = time.process_time()
    plan = train(dataset, out=folder / "model", steps=steps, device="cpu")
    trained = time.process_time()
    predict(folder / "model", val / "images", out=folder / "masks", device="cpu")
    seconds = f"{trained - start:.0f} | {time.process_time() - trained:.1f}"
    with (folder / "masks" / "volumes.csv").open(encoding="utf-8-sig") as table:
        flagged = [bool(row["flags"]) for row in csv.DictReader(table)]
    dice = evaluate(folder / "masks", val / "labels").mean_dice
    return f"| {plan.network.short_name} | {dice:.3f} | {seconds} | {sum(flagged)} of {len(flagged)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--networks", nargs="+", choices=["stem", "plain"], default=["stem", "plain"])
    args = parser.parse_args()
    keep_freed_memory()
    rules.PLANNING = replace(rules.PLANNING, voxels_without_stem=0)
    print("| Network | Mean Dice | Training, s | Prediction, s | Flagged |\n|---|---|---|---|---|")
    for network in args.networks:
        capacity = replace(Capacity.of_cpu(), has_stem=network == "stem")
        with tempfile.TemporaryDirectory() as scratch, patch.object(Capacity, "of", return_value=capacity):
            print(measure(args.dataset, args.val, args.steps, Path(scratch)), flush=True)


if __name__ == "__main__":
    main()
