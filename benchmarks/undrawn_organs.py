"""Measure what it costs that organs are contoured in only some of the masks.

    python benchmarks/undrawn_organs.py DATA [--runs complete undrawn] [--steps N] [--seed N] [--device D]

`DATA` holds `headneck_ct` and `hie_lesions`. Each run trains on the head and neck masks for the same number
of steps, and is scored on the complete validation masks. `undrawn` deletes both parotids from 60% of the
training masks, and `absent` also declares them absent there. First comes what is decided for the lesions.
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import numpy as np
import yaml

from monai_weaksup import evaluate, predict, train
from monai_weaksup.data import load_dataset
from monai_weaksup.data.annotations.missing_classes import decide_missing
from monai_weaksup.io import Volume, find_masks, read_labels, write_volume

PAROTIDS = ("right_parotid", "left_parotid")
DELETED_SHARE = 0.6


def write_dataset(source: Path, folder: Path, run: str, seed: int) -> Path:
    content = yaml.safe_load((source / "dense.yaml").read_text())
    masks = find_masks([source / content["annotations"]])
    count = 0 if run == "complete" else round(DELETED_SHARE * len(masks))
    deleted = np.random.default_rng(seed).permutation(len(masks))[:count]
    for index, path in enumerate(masks):
        mask = read_labels(path)
        values = [content["classes"][name] for name in PAROTIDS] if index in deleted else []
        labels = np.where(np.isin(mask.data, values), 0, mask.data)
        write_volume(folder / "labels" / path.name, Volume(labels, mask.affine))
    content |= {"images": str(source.resolve() / content["images"]), "annotations": "labels"}
    if run == "absent":
        content["if_missing"] = dict.fromkeys(PAROTIDS, "absent")
    (folder / "dataset.yaml").write_text(yaml.safe_dump(content))
    return folder / "dataset.yaml"


def print_decisions(path: Path) -> None:
    dataset = load_dataset(path)
    for decision in decide_missing(dataset.cases, dataset.classes):
        print(decision.describe(dataset.classes), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--runs", nargs="+", choices=["complete", "undrawn", "absent"], default=["complete", "undrawn"]
    )
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device")
    args = parser.parse_args()
    print_decisions(args.data / "hie_lesions" / "dense.yaml")
    source, rows = args.data / "headneck_ct", []
    for run in args.runs:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            dataset = write_dataset(source, folder, run, args.seed)
            print_decisions(dataset)
            train(dataset, out=folder / "model", steps=args.steps, seed=args.seed, device=args.device)
            predict(folder / "model", source / "val" / "images", out=folder / "found", device=args.device)
            classes = load_dataset(dataset).classes
            names = dict(zip(classes.values[1:], classes.names[1:], strict=True))
            scores = evaluate(folder / "found", source / "val" / "labels", class_names=names).classes
        parotids = np.mean([scores[name].dice for name in PAROTIDS])
        each = ", ".join(f"{name} {summary.dice:.3f}" for name, summary in scores.items())
        rows.append(f"| {run} | {args.steps} | {args.seed} | {parotids:.3f} | {each} |")
    print("| Masks | Steps | Seed | Parotid Dice | Per class |", "|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()
