"""Compare the completion of scribbles with scikit-image's `random_walker`, on the ACDC validation volumes.

    python benchmarks/complete.py DATA

`DATA` holds `acdc/val`. scikit-image's `beta` is chosen by Dice on the very cases that are scored, and it is
shown at several tolerances. Its time never includes files. Its `cg_mg` mode is added if `pyamg` is installed.
Times are medians per volume, after a first call that loads the compiled kernels.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from skimage import segmentation

import monai_weaksup
from monai_weaksup.io import find_scans, read_image, read_labels, scan_name
from monai_weaksup.ops.random_walker import random_walker

CLASSES = {"background": 0, "right_ventricle": 1, "myocardium": 2, "left_ventricle": 3}
UNLABELLED = 4


class Case(NamedTuple):
    image_file: Path
    scribble_file: Path
    image: np.ndarray
    seeds: np.ndarray
    truth: np.ndarray
    spacing: list[float]


Method = Callable[[Case], np.ndarray | Path]


class Result(NamedTuple):
    dice: float
    seconds: float


def load_case(image_file: Path) -> Case:
    folder = image_file.parents[1]
    (scribble_file,) = (folder / "scribbles").glob(f"{scan_name(image_file)}*")
    image, scribbles = read_image(image_file), read_labels(scribble_file).data.astype(np.int32)
    truth = read_labels(folder / "labels" / image_file.name).data
    seeds = np.where(scribbles == UNLABELLED, -1, scribbles)
    return Case(image_file, scribble_file, image.data, seeds, truth, image.grid.spacing.tolist())


def with_scikit_image(case: Case, *, mode: str, beta: float, tolerance: float) -> np.ndarray:
    image = (case.image[0] - case.image.min()) / np.ptp(case.image)  # Its beta depends on the scale.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The probability range")
        labels = segmentation.random_walker(
            image, case.seeds + 1, beta=beta, mode=mode, tol=tolerance, spacing=case.spacing
        )
    return labels - 1


def with_arrays(case: Case) -> np.ndarray:
    image, seeds = torch.from_numpy(case.image), torch.from_numpy(case.seeds)
    return random_walker(image, seeds, num_classes=len(CLASSES), spacing=case.spacing).numpy().argmax(0)


def with_files(case: Case, *, folder: Path) -> Path:
    out = Path(tempfile.mkdtemp(dir=folder)) / "mask.nii.gz"
    monai_weaksup.complete(case.image_file, case.scribble_file, out=out)
    return out


def measure(method: Method, cases: Sequence[Case]) -> Result:
    dice, seconds = [], []
    for case in cases:
        start = time.perf_counter()
        result = method(case)
        seconds.append(time.perf_counter() - start)
        mask = read_labels(result).data if isinstance(result, Path) else result
        for value in range(1, len(CLASSES)):
            found, true = mask == value, case.truth == value
            dice.append(2 * (found & true).sum() / (found.sum() + true.sum()))
    return Result(statistics.fmean(dice), statistics.median(seconds))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cases", type=int, default=8, help="how many volumes, evenly spread")
    parser.add_argument("--betas", type=float, nargs="+", default=[130, 2e3, 1e4, 5e4, 2.5e5])
    parser.add_argument("--tolerances", type=float, nargs="+", default=[1e-3, 1e-2, 1e-1])
    args = parser.parse_args()
    files = find_scans([args.data / "acdc" / "val" / "images"])
    cases = [load_case(file) for file in files[:: max(len(files) // args.cases, 1)][: args.cases]]

    results = {}
    with tempfile.TemporaryDirectory() as folder:
        ours = {
            "Ours, on arrays": with_arrays,
            "Ours, file to file": partial(with_files, folder=Path(folder)),
        }
        for name, method in ours.items():
            method(cases[0])
            results[name] = measure(method, cases)
    for mode in ["cg_j", "cg_mg"] if find_spec("pyamg") else ["cg_j"]:
        for tolerance in args.tolerances:
            method = partial(with_scikit_image, mode=mode, tolerance=tolerance)
            by_beta = {beta: measure(partial(method, beta=beta), cases) for beta in args.betas}
            beta = max(by_beta, key=lambda beta: by_beta[beta].dice)
            results[f"scikit-image `{mode}`, tol {tolerance:g}, beta {beta:g}"] = by_beta[beta]

    print(f"{len(cases)} volumes, {torch.get_num_threads()} threads\n")
    print("| Method | Mean Dice | Seconds | Relative time |\n|---|---|---|---|")
    unit = results["Ours, on arrays"].seconds
    for name, (dice, seconds) in results.items():
        print(f"| {name} | {dice:.3f} | {seconds:.3f} | {seconds / unit:.1f} |")


if __name__ == "__main__":
    main()
