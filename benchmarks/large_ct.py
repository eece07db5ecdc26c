"""Measure the peak memory of `weaksup predict` on a CT of 512x512x600 voxels with 10 classes.

    python benchmarks/large_ct.py [--spacing MM] [--filters N N N]

By default the model works at the scan's own 0.8 mm, the costliest case. Memory does not depend on what the
weights have learnt, so they are random. That scatters every class over the scan, the worst case for the
removal of islands. Windows does not report the peak memory of a child process.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

SHAPE, SCAN_MM, CLASSES = (512, 512, 600), 0.8, 10


def make_inputs(folder: Path, spacing: float, filters: list[int]) -> None:
    import numpy as np
    import torch

    from monai_weaksup.bundle.files import copy_template, save_weights, write_plan
    from monai_weaksup.bundle.parts import read_parts
    from monai_weaksup.io import Volume, write_volume
    from monai_weaksup.plan import Channel, LabelSpace, Measured, Plan, Preprocessing
    from monai_weaksup.plan.network import unet_spec

    blocks = np.random.default_rng(0).integers(-200, 300, np.floor_divide(SHAPE, 8), np.int16)
    scan = blocks.repeat(8, 0).repeat(8, 1).repeat(8, 2)
    write_volume(folder / "ct.nii", Volume(scan, np.diag([SCAN_MM] * 3 + [1])))
    names = ("background", *(f"organ_{value}" for value in range(1, CLASSES)))
    plan = Plan(
        classes=LabelSpace(names, tuple(range(CLASSES))),
        preprocessing=Preprocessing(
            channels=[Channel(modality="ct", window=[-200, 300])], spacing=[spacing] * 3
        ),
        network=unet_spec([[3] * 3] * len(filters), [[1] * 3] + [[2] * 3] * (len(filters) - 1), filters),
        measured=Measured(
            single_structures=[{"channels": [channel], "island_ml": 5} for channel in range(1, CLASSES)]
        ),
    )
    copy_template("scribble_unet", folder / "model")
    write_plan(folder / "model", plan)
    torch.manual_seed(0)
    save_weights(read_parts(folder / "model", torch.device("cpu"), False).network, folder / "model")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--spacing", type=float, default=SCAN_MM, help="the model's voxel size in mm")
    parser.add_argument("--filters", type=int, nargs="+", default=[8, 16, 16], help="per level of the U-Net")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        # A child starts with its parent's peak, so this process must stay small.
        maker = get_context("spawn").Process(
            target=make_inputs, args=(Path(scratch), args.spacing, args.filters)
        )
        maker.start()
        maker.join()
        started = time.monotonic()
        command = ["predict", "model", "ct.nii", "--out", "out", "--device", "cpu"]
        subprocess.run([sys.executable, "-m", "monai_weaksup", *command], cwd=scratch, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    seconds = time.monotonic() - started
    print(f"{args.spacing} mm, filters {args.filters}: {peak / 1e9:.2f} GB at the peak, {seconds:.0f} s")


if __name__ == "__main__":
    main()
