"""Score each adaptation method on shifted and unshifted scans, and check that it does no harm.

    python benchmarks/adaptation.py DATA HIPPOCAMPUS_MODEL ACDC_MODEL [--parts ...] [--methods ...]

`DATA` holds `hippocampus`, `acdc` and `mscmr`. The models are trained on `hippocampus/dense.yaml` and
`acdc/scribbles.yaml`. A cell is the mean Dice, and in brackets the worst change of any case.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from scipy import ndimage

from monai_weaksup import adapt
from monai_weaksup.bundle import Model
from monai_weaksup.io import Volume, find_scans, match_name, read_image, read_labels, scan_name, write_volume

METHODS = ["norm", "tent", "adami", "shape", "lame", "auto"]
SHIPPED_SHIFTS = ["bias", "contrast", "noise", "thick"]
LEFT_VENTRICLE = 3

Change = Callable[[np.ndarray, np.ndarray, np.random.Generator], np.ndarray]
"""From an image scaled to about 0 to 1, and its labels, to another image."""

SHIFTS: dict[str, Change] = {
    "gamma": lambda x, _, rng: x**3,
    "ghosting": lambda x, _, rng: 0.65 * x + 0.35 * np.roll(x, x.shape[1] // 5, 1),
    "Rician noise": lambda x, _, rng: np.hypot(
        x + rng.normal(0, 0.15, x.shape), rng.normal(0, 0.15, x.shape)
    ),
    "stripes": lambda x, _, rng: x + 0.15 * np.sin(0.9 * np.indices(x.shape)[:2].sum(0)),
    "sharpening": lambda x, _, rng: x + 3 * (x - ndimage.gaussian_filter(x, (1, 1, 0))),
    "blur": lambda x, _, rng: ndimage.gaussian_filter(x, (1.5, 1.5, 0)),
    "inversion": lambda x, _, rng: x.max() - x,
}


def _paint_out(image: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    organ = ndimage.binary_dilation(labels > 0, iterations=3)
    nearest = ndimage.distance_transform_edt(organ, return_distances=False, return_indices=True)
    return np.where(organ, ndimage.gaussian_filter(image[tuple(nearest)], 2), image)


def _beside(image: np.ndarray, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rows = np.flatnonzero(labels.any(axis=(1, 2)))
    part = max(image[: rows[0]], image[rows[-1] + 1 :], key=len)
    return np.pad(part, [(0, len(image) - len(part)), (0, 0), (0, 0)], mode="symmetric")


WITHOUT_ORGAN: dict[str, Change] = {
    "beside the organ": _beside,
    "organ painted out": _paint_out,
    "texture": lambda x, _, rng: ndimage.gaussian_filter(rng.random(x.shape), 1.5),
}


class Bench:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.data, self.methods, self.every, self.scratch = args.data, args.methods, args.every, scratch
        self.roots = {"hippocampus": args.hippocampus_model, "acdc": args.acdc_model}

    def shifted(self) -> None:
        self._header("Scans")
        self._row("acdc", "MS-CMRSeg", self._scans("mscmr", every=1), "mscmr")
        for shift in SHIPPED_SHIFTS:
            scans = find_scans([self.data / "hippocampus" / "shifted" / shift])[:: self.every]
            self._row("hippocampus", f"Hippocampus, {shift}", scans)

    def unshifted(self) -> None:
        self._header("Scans")
        for name in self.roots:
            self._row(name, f"{name}, unshifted", self._scans(name))

    def simulated(self) -> None:
        self._header("Scans")
        for name, count in (("hippocampus", 5), ("acdc", 3)):
            for shift, scans in self._changed(name, SHIFTS, count):
                self._row(name, f"{name}, {shift}", scans)

    def absent(self) -> None:
        """Print the mean volume found in mL, and the most that any scan gained."""
        self._header("Scans without the organ")
        for name, count in (("hippocampus", 5), ("acdc", 3)):
            for kind, scans in self._changed(name, WITHOUT_ORGAN, count):
                volumes = [[self._volume_ml(name, m, scan) for scan in scans] for m in [None, *self.methods]]
                gains = np.max(np.subtract(volumes, volumes[0]), axis=1)
                cells = [f"{np.mean(ml):.2f} ({gain:+.2f})" for ml, gain in zip(volumes, gains, strict=True)]
                _print_row(f"{name}, {kind} ({len(scans)})", cells[0].split()[0], *cells[1:])

    def disease(self) -> None:
        """Print the left ventricle's mean absolute volume error in mL."""
        self._header("Left ventricles")
        true_ml = {
            scan: _millilitres(_reference(self.data / "acdc", scan), LEFT_VENTRICLE)
            for scan in self._scans("acdc", every=1)
        }
        ranked = sorted(true_ml, key=true_ml.get)
        for title, scans in (("4 smallest", ranked[:4]), ("4 largest", ranked[-4:])):
            errors = (
                [abs(self._volume_ml("acdc", method, s, LEFT_VENTRICLE) - true_ml[s]) for s in scans]
                for method in [None, *self.methods]
            )
            _print_row(title, *(f"{np.mean(error):.2f}" for error in errors))

    def site(self) -> None:
        """Adapt once to each set of scans, and predict them with the new bundle."""
        self._header("Site")
        sites = [("acdc", "mscmr", "MS-CMRSeg", self._scans("mscmr", every=1))]
        for shift in SHIPPED_SHIFTS:
            scans = find_scans([self.data / "hippocampus" / "shifted" / shift])[:: self.every]
            sites.append(("hippocampus", "hippocampus", f"Hippocampus, {shift}", scans))
        for name, source, title, scans in sites:
            roots = [self.scratch / f"{title}, {method}" for method in self.methods]
            for method, root in zip(self.methods, roots, strict=True):
                adapt(self.roots[name], scans, out=root, method=method)
            self._scores(title, scans, source, [(root, None) for root in [self.roots[name], *roots]])

    def cost(self) -> None:
        """Print the median and the longest time per scan, in seconds."""
        self._header("Scans")
        hippocampus = find_scans([self.data / "hippocampus" / "shifted" / "noise"])[:5]
        for name, scans in (("hippocampus", hippocampus), ("acdc", self._scans("mscmr", every=2))):
            cells = []
            for method in [None, *self.methods]:
                model = _load(self.roots[name], method)
                repeats = 3 if method in (None, "lame") else 1
                if repeats > 1:  # The first call compiles kernels.
                    model.predict(scans[0])
                seconds = [_seconds(model, scan) for scan in scans * repeats]
                cells.append(f"{statistics.median(seconds):.3f} ({max(seconds):.3f})")
            _print_row(f"{name} ({len(scans)})", *cells)

    def _scans(self, name: str, every: int | None = None) -> list[Path]:
        return find_scans([self.data / name / "val" / "images"])[:: every or self.every]

    def _changed(self, name: str, changes: dict[str, Change], count: int) -> Iterator[tuple[str, list[Path]]]:
        """Yield each change with scans that have undergone it. No two neighbouring changes share a scan."""
        scans = self._scans(name, every=1)
        for number, (kind, change) in enumerate(changes.items()):
            rng, folder = np.random.default_rng(number), self.scratch / name / kind
            for scan in scans[number :: len(scans) // count][:count]:
                image, labels = read_image(scan), _reference(self.data / name, scan).data
                changed = change(image.data[0] / np.percentile(image.data, 99.5), labels, rng)
                write_volume(folder / scan.name, Volume(np.float32(changed)[None], image.affine))
            yield kind, find_scans([folder])

    def _row(self, name: str, title: str, scans: Sequence[Path], source: str | None = None) -> None:
        self._scores(title, scans, source or name, [(self.roots[name], m) for m in [None, *self.methods]])

    def _scores(self, title: str, scans: Sequence[Path], source: str, models: list[tuple]) -> None:
        references = [_reference(self.data / source, scan) for scan in scans]
        dice = np.array(
            [
                [_dice(_predict(*model, s), r) for s, r in zip(scans, references, strict=True)]
                for model in models
            ]
        )
        cells = (f"{row.mean():.4f} ({(row - dice[0]).min():+.3f})" for row in dice[1:])
        _print_row(f"{title} ({len(scans)})", f"{dice[0].mean():.4f}", *cells)

    def _volume_ml(self, name: str, method: str | None, scan: Path, value: int | None = None) -> float:
        return _millilitres(_predict(self.roots[name], method, scan), value)

    def _header(self, title: str) -> None:
        print()
        _print_row(title, "Unadapted", *(f"`{method}`" for method in self.methods))
        print("|---" * (len(self.methods) + 2) + "|")


@cache
def _load(root: Path, method: str | None) -> Model:
    return Model(root, method=method)


@cache
def _predict(root: Path, method: str | None, scan: Path) -> Volume:
    labels = _load(root, method).predict(scan)["pred"]
    return Volume(labels.numpy()[0], labels.affine.numpy())


def _reference(folder: Path, scan: Path) -> Volume:
    masks = find_scans([folder / "val" / "labels"])
    return read_labels(next(mask for mask in masks if match_name(scan_name(mask), {scan_name(scan)})))


def _dice(prediction: Volume, reference: Volume) -> float:
    pairs = (
        (prediction.data == value, reference.data == value) for value in range(1, reference.data.max() + 1)
    )
    return float(np.mean([2 * np.sum(ours & true) / (ours.sum() + true.sum()) for ours, true in pairs]))


def _millilitres(labels: Volume, value: int | None) -> float:
    return np.count_nonzero(labels.data if value is None else labels.data == value) * labels.grid.voxel_ml


def _seconds(model: Model, scan: Path) -> float:
    start = time.perf_counter()
    model.predict(scan)
    return time.perf_counter() - start


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parts = ["shifted", "unshifted", "simulated", "absent", "disease", "site", "cost"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("data", "hippocampus_model", "acdc_model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--every", type=int, default=1, help="use every n-th hippocampus and ACDC scan")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(args, Path(scratch))
        for part in args.parts:
            getattr(bench, part)()


if __name__ == "__main__":
    main()
