"""Time every command through each interface, and every loss, with peak memory. It needs Linux, and no data.

    python benchmarks/speed.py [--parts PART...] [--inputs NAME...] [--commands NAME...] [--everything]

| Part | Measures |
|---|---|
| start | `weaksup --help`, the imports, and the start of the Slicer worker |
| commands | Each command through Python, `weaksup`, the bundle CLI and the worker |
| scaling | Ten times the voxels, and ten times the cases |
| step | The shares of loading and of the loss terms in a training step |
| losses | `losses.py` |
| nnunet | `weaksup predict` against `nnUNetv2_predict`. It runs only with `--nnunet`. |

Python's times exclude the imports, and those of `weaksup` and the bundle CLI are of the whole process. The
worker is warm, and gets one scan where the others get a folder. Trainings have 20 steps. By default
the larger inputs go through Python alone, apart from `predict`, since the others only add their start, and
the CT skips the slowest commands. `demo` is left out, because a budget sets its time.
"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from speed_commands import COMMANDS, Study
from speed_inputs import Inputs
from speed_meters import PROCESSOR_TIME, WEAKSUP, apart, slicer_worker, time_function, time_process
from speed_step import time_step

import monai_weaksup

INPUTS = {
    "small": Inputs((37, 45, 29), (1.1, 1.1, 1.3), classes=2, cases=4),
    "channels": Inputs((131, 107, 11), (1.4, 1.4, 7), classes=4, cases=3, channels=4),
    "classes": Inputs((71, 67, 83), (2, 2, 2), classes=30, cases=2),
    "ct": Inputs((512, 512, 161), (0.8, 0.8, 1.5), classes=4, cases=1, is_ct=True),
}
SLOW_ON_CT = ("complete", "complete --model", "adapt", "suggest --model", "few-shot")  # For --everything.
Row = Iterable[object]


def start(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    yield "Start", "Cost"
    yield "`weaksup --help`", min(time_process(*WEAKSUP, "--help") for _ in range(5))
    for statement in ("import monai", "from monai_weaksup import predict"):
        yield f"`{statement}`", time_process(sys.executable, "-c", f"{statement}; import os; os._exit(0)")
    with slicer_worker() as request:
        yield "The Slicer worker", request()


def commands(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    yield "Input", "Command", "Python", "`weaksup`", "Bundle CLI", "Slicer worker"
    with slicer_worker() as request:
        request()
        for kind in args.inputs:
            study = Study(INPUTS[kind], scratch / kind)
            yield f"**{kind}**: {INPUTS[kind]}", *[""] * 5
            for name in args.commands:
                meters = [study.python, study.weaksup, study.bundle, partial(study.worker, request=request)]
                wanted = meters if args.everything or kind == "small" or name == "predict" else meters[:1]
                if kind == "ct" and name in SLOW_ON_CT and not args.everything:
                    continue
                costs = [meter in wanted and meter(name) for meter in meters]
                if any(costs):
                    yield "", f"`{name}`", *(cost or "" for cost in costs)


def scaling(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    yield "Tenfold", "Command", "Before", "After", "Times the time"
    voxels = Inputs((75, 81, 67), (2, 2, 2), classes=4, cases=1)
    cases = INPUTS["small"]._replace(cases=30)
    pairs = {
        "Voxels": (voxels, voxels._replace(shape=(161, 175, 145)), ["complete"]),
        "Cases": (cases, cases._replace(cases=300), []),
    }
    for what, (few, many, more) in pairs.items():
        before = Study(few, scratch / what)
        after = Study(many, scratch / f"{what}10", before.model)
        for name in ("simulate", "check", "train", "predict", "evaluate", *more):
            one, ten = before.python(name), after.python(name)
            yield what, f"`{name}`", one, ten, f"{ten.seconds / one.seconds:.1f}"


def step(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    yield "Scans", "Supervision", "Batch", "Step", "Loading and augmentation", "Loss terms"
    plans = {
        "Like the hippocampus, 10 min": (Inputs((35, 50, 35), (1, 1, 1), classes=3, cases=8), 10),
        "Thick slices, 20 min": (Inputs((216, 256, 10), (1.5, 1.5, 10), classes=4, cases=3), 20),
    }
    clock = "process_time" if args.processor_time else "perf_counter"
    for title, (inputs, minutes) in plans.items():
        study, boxes = Study(inputs, scratch / title), scratch / title / "boxes"
        time_function("simulate", [study.labels], {"images": study.images, "out": boxes, "kind": "boxes"})
        for kind, dataset in (("Scribbles", study.dataset), ("Boxes", boxes / "dataset.yaml")):
            batch, seconds, *shares = apart(time_step, dataset, minutes, clock)
            yield (
                title,
                kind,
                batch,
                f"{1000 * seconds:.0f} ms",
                *(f"{share / seconds:.1%}" for share in shares),
            )


def losses(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    subprocess.run([sys.executable, Path(__file__).with_name("losses.py")], check=True)
    yield from ()


def nnunet(args: argparse.Namespace, scratch: Path) -> Iterator[Row]:
    python, work, model, val = args.nnunet
    yield "Command", "Cost", "Times ours", "Mean Dice"

    def dice(folder: Path) -> str:
        scores = subprocess.check_output([*WEAKSUP, "evaluate", folder, val / "labels", "--json"])
        return f"{json.loads(scores)['mean_dice']:.3f}"

    predict = (
        *WEAKSUP,
        "predict",
        model,
        val / "images",
        "--device=cpu",
        "--overwrite",
        "--out",
        scratch / "ours",
    )
    time_process(*predict)  # Warms the disk's cache, as nnU-Net's first run does for its faster ones.
    ours = time_process(*predict)
    yield "`weaksup predict`", ours, 1, dice(scratch / "ours")
    folders = {f"nnUNet_{name}": str(work / name) for name in ("raw", "preprocessed", "results")}
    for variant in sorted(file.parent.name for file in work.glob("*/training.json")):
        for index, settings in enumerate(["-npp 1 -nps 1", "-npp 0 -nps 0", "-npp 0 -nps 0 -step_size 1"]):
            out, options = scratch / f"{variant}{index}", f"-p {variant} --disable_tta {settings}"
            fixed = "-d 1 -c 3d_fullres -f all -device cpu --disable_progress_bar"
            program = python.with_name("nnUNetv2_predict"), "-i", work / variant / "inputs", "-o", out
            cost = time_process(*program, *fixed.split(), *options.split(), **folders)
            yield f"`nnUNetv2_predict {options}`", cost, f"{cost.seconds / ours.seconds:.1f}", dice(out)


PARTS = {part.__name__: part for part in (start, commands, scaling, step, losses, nnunet)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=PARTS)
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    parser.add_argument("--commands", nargs="+", choices=COMMANDS, default=COMMANDS, metavar="NAME")
    parser.add_argument(
        "--everything", action="store_true", help="run each command on each input and interface"
    )
    parser.add_argument("--processor-time", action="store_true", help="count that, for a busy machine")
    parser.add_argument(
        "--nnunet",
        nargs=4,
        type=Path,
        metavar=("PYTHON", "WORK", "MODEL", "VAL"),
        help="the --python and --work of nnunet.py, our model of the same data, and the validation folder",
    )
    args = parser.parse_args()
    if "nnunet" in (args.parts or ()) and not args.nnunet:
        parser.error("the part nnunet needs --nnunet")
    compileall.compile_dir(Path(monai_weaksup.__file__).parent, quiet=1)  # As pip does when it installs.
    if args.processor_time:
        os.environ[PROCESSOR_TIME] = "1"
    for name in args.parts or [name for name in PARTS if name != "nnunet" or args.nnunet]:
        print(f"## {name}\n", flush=True)
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch:
            for index, row in enumerate(PARTS[name](args, Path(scratch))):
                print("|", " | ".join(map(str, row)), "|", flush=True)
                if index == 0:
                    print("|---" * len(row) + "|")
        print(f"\nThat took {time.monotonic() - started:.0f} s.\n")


if __name__ == "__main__":
    main()
