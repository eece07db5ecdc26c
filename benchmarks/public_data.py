"""Lay out the public downloads as the benchmarks' `DATA` folder. docs/benchmark-data.md says where they are.

    python benchmarks/public_data.py DATA [--hippocampus DIR] [--acdc DIR...] [--mscmr DIR] [--ms-lesions DIR]

Each option takes the unpacked download, which is only read. The scans, masks and splits are those of the
published figures. The hippocampus scribbles, seeds and shifts are simulated anew, and differ from theirs.
"""

from __future__ import annotations

import argparse
import re
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_weaksup import InputError, simulate
from monai_weaksup.io import Volume, atomic_path, read_image, read_labels, write_volume

SPLITS = ("train", "val")
HIPPOCAMPUS_SPLIT = dict.fromkeys(range(1, 7), "train") | {7: "val", 8: "val"}  # By the case's last digit.
ACDC_SPLIT = {1: "train", 2: "train", 3: "train", 4: "val"}  # By the patient's number modulo 5.
SHIFTED_SCANS = 22

HIPPOCAMPUS_CLASSES, ACDC_CLASSES = (
    "anterior: 1, posterior: 2",
    "right_ventricle: 1, myocardium: 2, left_ventricle: 3",
)
PRIORS = "priors:\n  anterior: {volume_ml: [1.15, 2.35]}\n  posterior: {volume_ml: [1.15, 2.05]}\n"


def _bias(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    axes = np.meshgrid(*(np.linspace(-1, 1, size) for size in image.shape), indexing="ij")
    return image * np.exp(np.tensordot(rng.normal(0, 0.5, 3), axes, 1))


def _thick(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    size = image.shape[2]
    return ndimage.uniform_filter1d(image, 4, axis=2)[..., np.minimum(np.arange(size) // 4 * 4 + 2, size - 1)]


SHIFTS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    "bias": _bias,
    "contrast": lambda image, rng: image.clip(0, 1) ** 4,
    "noise": lambda image, rng: np.abs(image + rng.normal(0, 0.2, image.shape)),
    "thick": _thick,
}


def hippocampus(downloads: Sequence[Path], out: Path) -> None:
    for scan in _find(downloads, "imagesTr/hippocampus_*.nii.gz"):
        if split := HIPPOCAMPUS_SPLIT.get(_number(scan) % 10):
            _copy(scan, out / split / "images" / scan.name)
            _copy(scan.parents[1] / "labelsTr" / scan.name, out / split / "labels" / scan.name)
    for folder in (out / split for split in SPLITS):
        simulate(folder / "labels", out=folder / "scribbles", axis=1, slice_step=4)
        points = simulate(folder / "labels", out=folder / "seeds", kind="points", points=30)
        for file in points.annotations:
            seeds = read_labels(file)
            write_volume(file, Volume(seeds.data * (seeds.data != points.background), seeds.affine))
    for scan in sorted((out / "val" / "images").iterdir())[:SHIFTED_SCANS]:
        image, rng = read_image(scan), np.random.default_rng(_number(scan))
        for name, shift in SHIFTS.items():
            shifted = shift(image.data[0] / np.percentile(image.data, 99.5), rng)
            write_volume(out / "shifted" / name / scan.name, Volume(shifted[None], image.affine))
    _describe(out / "dense.yaml", "labels", f"background: 0, {HIPPOCAMPUS_CLASSES}", "none")
    _describe(out / "scribbles.yaml", "scribbles", f"background: 3, {HIPPOCAMPUS_CLASSES}", "0")
    _describe(out / "seeds.yaml", "seeds", HIPPOCAMPUS_CLASSES, "0", PRIORS)


def acdc(downloads: Sequence[Path], out: Path) -> None:
    files = {file.name: file for file in _find(downloads, "patient*_frame*.nii.gz")}
    for name in (name for name in files if re.fullmatch(r"patient\d+_frame\d+\.nii\.gz", name)):
        if _number(files[name]) > 100 or not (split := ACDC_SPLIT.get(_number(files[name]) % 5)):
            continue  # Beyond 100 is the challenge's test set, which has no scribbles.
        image = read_image(files[name])
        write_volume(out / split / "images" / name, image)
        for kind, ending in (("labels", "_gt"), ("scribbles", "_scribble")):
            if (partner := name.replace(".nii", f"{ending}.nii")) not in files:
                raise InputError(f"{partner} is in none of the folders. Give the scans and the scribbles.")
            labels = read_labels(files[partner]).data
            if labels.shape != image.grid.shape:
                raise InputError(f"{files[partner]} does not have the shape of {files[name]}.")
            # They were drawn on the scan's array, and the downloads' headers need not agree.
            write_volume(out / split / kind / name, Volume(labels, image.affine))
    _describe(out / "dense.yaml", "labels", f"background: 0, {ACDC_CLASSES}", "none")
    _describe(out / "scribbles.yaml", "scribbles", f"background: 0, {ACDC_CLASSES}", "4")


def mscmr(downloads: Sequence[Path], out: Path) -> None:
    for kind in ("images", "labels"):
        for file in _find(downloads, f"val/{kind}/subject*_DE*.nii.gz"):
            _copy(file, out / "val" / kind / file.name)


def ms_lesions(downloads: Sequence[Path], out: Path) -> None:
    for name, start in (("flair", "FLAIR"), ("t1", "T1"), ("lesions", "GOLD_STANDARD")):
        file, *others = _find(downloads, f"{start}_*MNI.nii.gz")
        if others:
            raise InputError(f"There are {len(others) + 1} {start} files. Give the folder of one patient.")
        _copy(file, out / f"{name}.nii.gz")


def _find(downloads: Sequence[Path], pattern: str) -> list[Path]:
    if files := sorted(file for folder in downloads for file in folder.rglob(pattern)):
        return files
    raise InputError(f"Nothing in {', '.join(map(str, downloads))} is named like {pattern}.")


def _number(file: Path) -> int:
    return int(re.findall(r"\d+", file.name)[0])


def _copy(source: Path, target: Path) -> None:
    if not source.is_file():
        raise InputError(f"{source} is missing.")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)


def _describe(path: Path, annotations: str, classes: str, unlabelled: str, more: str = "") -> None:
    text = f"annotations: train/{annotations}\nclasses: {{{classes}}}\nunlabelled: {unlabelled}\n{more}"
    path.write_text(f"images: train/images\n{text}", "utf-8")


SETS = {lay_out.__name__: lay_out for lay_out in (hippocampus, acdc, mscmr, ms_lesions)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    for name in SETS:
        parser.add_argument(f"--{name.replace('_', '-')}", type=Path, nargs="+", metavar="DIR")
    args = parser.parse_args(arguments)
    if not (wanted := {name: downloads for name in SETS if (downloads := getattr(args, name))}):
        parser.error("name at least one download")
    try:
        for name, downloads in wanted.items():
            if (args.data / name).exists():
                raise InputError(f"{args.data / name} already exists. Delete it, or choose another place.")
            with atomic_path(args.data / name) as folder:
                folder.mkdir()
                SETS[name](downloads, folder)
            print(args.data / name)
    except InputError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
