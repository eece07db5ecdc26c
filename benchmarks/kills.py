"""Kill training and prediction at random moments, and compare what they end with to undisturbed runs.

    python benchmarks/kills.py [--kills 20] [--steps 30]

Each is called again after every kill until it ends, and then starts over in a new folder. The clock starts
once Python has imported the package, since a kill before that shows nothing.
"""

from __future__ import annotations

import argparse
import multiprocessing
import random
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from monai_weaksup import predict, simulate, train
from monai_weaksup.data.synthetic.phantom import PHANTOM_CLASSES, make_phantom
from monai_weaksup.io import write_volume

PROCESSES = multiprocessing.get_context("forkserver")


def call(command: Callable[..., object], out: Path, seconds: float | None = None) -> bool:
    """Run a command in a process of its own, and tell whether it was killed after `seconds`."""
    process = PROCESSES.Process(target=command, kwargs={"out": out})
    process.start()
    process.join(seconds)
    was_running = process.is_alive()
    process.kill()
    process.join()
    if not was_running and process.exitcode:
        sys.exit(f"The call for {out} failed.")
    return was_running


def results(folder: Path) -> dict[Path, object]:
    """Return what a folder's visible files hold, and a table's rows in any order."""
    files = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    visible = [file for file in files if not any(part.startswith(".") for part in file.parts)]
    readers = {
        ".csv": lambda data: sorted(data.splitlines()),
        ".html": lambda data: data.count(b"data:image/jpeg"),
    }
    return {file: readers.get(file.suffix, bytes)((folder / file).read_bytes()) for file in visible}


def is_trained(out: Path) -> bool:
    """Tell whether a kill came after the very end, when the model is there and would be refused."""
    return out.exists() and not list(Path(f"{out}.run").glob("unfinished/*/history.pt"))


def disturb(name: str, command: Callable[..., object], folder: Path, kills: int, rng: random.Random) -> bool:
    started = time.monotonic()
    call(command, folder / name)
    seconds, expected = time.monotonic() - started, results(folder / name)
    left, outcomes = kills, []
    while left:
        out = folder / f"{name}{len(outcomes)}"
        while call(command, out, rng.uniform(0, seconds) if left else None):
            left -= 1
            if name == "train" and is_trained(out):
                break
        outcomes.append(results(out) == expected and not list(folder.glob("*.run/**/*.npy")))
    print(
        f"{name}: {kills} kills in {len(outcomes)} runs of {seconds:.1f} s; {sum(outcomes)} ended identical"
    )
    return all(outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--kills", type=int, default=20, help="of each command")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    PROCESSES.set_forkserver_preload(["monai_weaksup.workflows.train", "monai_weaksup.workflows.predict"])
    with tempfile.TemporaryDirectory() as scratch:
        folder, rng = Path(scratch), random.Random(args.seed)
        for seed in range(12):
            for kind, volume in zip(("images", "labels"), make_phantom(seed), strict=True):
                write_volume(folder / kind / f"case{seed}.nii", volume)
        simulate(folder / "labels", images=folder / "images", out=folder / "set", class_names=PHANTOM_CLASSES)
        call(dict, folder)  # Starts the server from which the processes are forked.
        commands = {
            "train": partial(train, folder / "set" / "dataset.yaml", steps=args.steps, device="cpu"),
            "predict": partial(predict, folder / "train", folder / "images", device="cpu"),
        }
        passed = [disturb(name, command, folder, args.kills, rng) for name, command in commands.items()]
    sys.exit(0 if all(passed) else "Something was lost.")


if __name__ == "__main__":
    main()
