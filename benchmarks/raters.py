"""Compare the label model with a majority vote and with SimpleITK's STAPLE, on three simulated raters.

    python benchmarks/raters.py LABELS [--cases N] [--seed N]

`LABELS` is a folder of full masks whose classes are 1, 2 and so on. Each is cropped to its structures and
12 voxels around them. Figures are mean Dice against those masks. Ties in the majority go to the best rater.
STAPLE knows no abstaining, so in each scan it gets the raters who labelled all of it.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from corruptions import PANELS, rate

from monai_weaksup.data.grids import bounding_box
from monai_weaksup.data.label_model import LabelModel, majority_vote
from monai_weaksup.io import find_masks, read_labels

_COLUMNS = (
    "Raters | Each alone | Majority | STAPLE, multi-label | STAPLE, per class | Label model | Estimates"
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--cases", type=int, default=50)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    volumes = [read_labels(file) for file in find_masks([args.labels])[: args.cases]]
    masks = [(volume.data[bounding_box(volume.data > 0, 12)], volume.grid.spacing) for volume in volumes]
    classes = max(int(mask.max()) for mask, _ in masks) + 1
    print(f"| {_COLUMNS} |\n{'|---' * 7}|")
    for name, panel in PANELS.items():
        rng = np.random.default_rng(args.seed)
        scans = [np.stack([rate(*mask, rng, **rater) for rater in panel]) for mask in masks]
        model, rows = LabelModel.fit(scans, classes=classes), []
        for votes, (mask, spacing) in zip(scans, masks, strict=True):
            fused = (
                majority_vote(votes),
                *staple(votes, classes),
                model.fuse(votes, spacing=spacing).argmax(0),
            )
            rows.append([dice(labels, mask) for labels in (*votes, *fused)])
        means = [f"{mean:.3f}" for mean in np.nanmean(rows, axis=0)]
        estimates = ", ".join(f"{mean:.2f}" for mean in model.dice[:, 1:].mean(1))
        print(f"| {name} | {', '.join(means[:3])} | {' | '.join(means[3:])} | {estimates} |", flush=True)


def staple(votes: np.ndarray, classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels of multi-label STAPLE, and of binary STAPLE on each class."""
    images = [sitk.GetImageFromArray(vote.astype(np.uint8)) for vote in votes if vote.min() >= 0]
    each = [sitk.GetArrayFromImage(sitk.STAPLE(images, 1.0, float(k), 100)) for k in range(1, classes)]
    per_class = np.nan_to_num([np.full(votes.shape[1:], 0.5), *each]).argmax(0)
    return sitk.GetArrayFromImage(sitk.MultiLabelSTAPLE(images, 0)), per_class


def dice(labels: np.ndarray, truth: np.ndarray) -> float:
    """Return the mean Dice on the labelled voxels, or NaN if they hold no structure."""
    labels, truth = labels[labels >= 0], truth[labels >= 0]
    pairs = [(labels == k, truth == k) for k in np.unique(truth[truth > 0])]
    return float(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs] or np.nan))


if __name__ == "__main__":
    main()
