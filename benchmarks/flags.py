"""Count the scans that a model refuses or flags: ordinary ones, and spoilt copies of them.

    python benchmarks/flags.py MODEL VAL

`VAL` holds `images`. At most 5% of the ordinary scans should be flagged, and none refused.
"""

from __future__ import annotations

import argparse
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from monai_weaksup import InputError
from monai_weaksup.bundle import Model
from monai_weaksup.io import Volume, channel_paths, find_scans, read_image, scan_name, write_volume

OUTCOMES = ("accepted", "flagged", "refused")


def spoil(scan: Volume, labels: np.ndarray, is_ct: bool) -> Iterator[tuple[str, Volume]]:
    """Yield copies of a scan, of which only the padded one should be accepted."""
    values, affine = scan.data, scan.affine
    padded = values.copy()
    padded[:, :2] = -32768
    yield "padded with -32768", Volume(padded, affine)
    yield "blank", Volume(np.zeros_like(values), affine)
    yield "header in metres", Volume(values, np.diag([0.001, 0.001, 0.001, 1]) @ affine)
    yield "header in cm", Volume(values, np.diag([0.1, 0.1, 0.1, 1]) @ affine)
    if labels.any():
        middle = int(np.median(np.nonzero(labels == labels.max())[1]))
        yield "cut through a structure", Volume(values[:, :, : middle + 1], affine)
    if len(values) > 1:
        yield "channels swapped", Volume(values[::-1], affine)
    if is_ct:
        yield "HU + 1024", Volume(values + 1024, affine)
        yield "8-bit window", Volume(np.rint((values.clip(-160, 240) + 160) / 400 * 255), affine)


def judge(model: Model, scan: Path) -> tuple[str, list[str], np.ndarray | None]:
    """Return the outcome, the reasons for it, and the label map if there is one."""
    try:
        prediction = model.predict(scan)
    except InputError as error:
        return "refused", [str(error)], None
    return (
        "flagged" if prediction["flags"] else "accepted",
        prediction["flags"],
        prediction["pred"][0].numpy(),
    )


def write_like(scan: Volume, originals: list[Path], folder: Path) -> Path:
    """Write a scan with the names of another's files, and return the first."""
    paths = [folder / f"{scan_name(original)}.nii" for original in originals]
    for path, values in zip(paths, np.split(scan.data, len(paths)), strict=True):
        write_volume(path, Volume(np.ascontiguousarray(values), scan.affine))
    return paths[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("val", type=Path)
    parser.add_argument("--spoilt", type=int, default=5, help="how many of the scans to spoil")
    args = parser.parse_args()
    model, counts = Model(args.model), defaultdict(Counter)
    endings, is_ct = (
        model.plan.preprocessing.channel_endings,
        model.plan.preprocessing.channels[0].modality == "ct",
    )
    for index, scan in enumerate(find_scans([args.val / "images"], channels=endings)):
        outcome, reasons, labels = judge(model, scan)
        counts["ordinary"][outcome] += 1
        if reasons:
            print(f"{scan_name(scan)}: {' '.join(reasons)}")
        if index >= args.spoilt or labels is None:
            continue
        for kind, spoilt in spoil(read_image(scan, channels=endings), labels, is_ct):
            with tempfile.TemporaryDirectory() as scratch:
                outcome, _, _ = judge(model, write_like(spoilt, channel_paths(scan, endings), Path(scratch)))
            counts[kind][outcome] += 1
    print("| Scans | Accepted | Flagged | Refused |\n|---|---|---|---|")
    for kind, count in counts.items():
        print(f"| {kind} | {' | '.join(str(count[outcome]) for outcome in OUTCOMES)} |")


if __name__ == "__main__":
    main()
