"""What `speed.py` asks of each interface."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path

from speed_inputs import Inputs, write_inputs
from speed_meters import WEAKSUP, Cost, apart, time_function, time_process

BUNDLES = Path(__file__).parents[1] / "bundles"
STEPS = 20


class Study:
    """A data set with simulated scribbles, and a meter per interface. None means: not offered there."""

    def __init__(self, inputs: Inputs, folder: Path, model: Path | None = None) -> None:
        self.folder, self.images, self.labels = folder, folder / "images", folder / "labels"
        self.dataset, self.model = folder / "scribbles" / "dataset.yaml", model or folder / "model"
        self._numbers, self._channels = count(), inputs.channels
        apart(write_inputs, inputs, folder)
        time_function("simulate", [self.labels], {"images": self.images, "out": self.dataset.parent})
        self.scan, self.strokes = min(self.images.iterdir()), self.dataset.with_name("case0.nii.gz")

    def python(self, name: str) -> Cost | None:
        if name == "train" and not self.model.exists():
            return time_function("train", [self.dataset], {"steps": STEPS, "out": self.model})
        call = self._call(name)
        return call and time_function(name.split()[0].replace("-", "_"), *call)

    def weaksup(self, name: str) -> Cost | None:
        if (call := self._call(name)) is None:
            return None
        flags = (f"--{key}" if value is True else f"--{key}={value}" for key, value in call[1].items())
        return time_process(*WEAKSUP, name.split()[0], *call[0], *flags)

    def bundle(self, name: str) -> Cost | None:
        scans = {"dataset_dir": self.images, "output_dir": self._out()}
        runs = {
            "train": ("scribble_unet", "train", {"dataset_file": self.dataset, "steps": STEPS}),
            "predict": (None, "inference", scans),
            "predict --adapt": (None, "inference", scans | {"method": "auto"}),
            "predict and evaluate": (None, "evaluate", scans | {"dataset_dir": self.folder}),
            "adapt": ("source_free_adapt", "adapt", scans | {"model_dir": self.model}),
        }
        if name not in runs:
            return None
        template, config, options = runs[name]
        model = self.trained()
        root = shutil.copytree(BUNDLES / template, self._out()) if template else model
        options |= {"bundle_root": root, "config_file": root / "configs" / f"{config}.json"}
        flags = (f"--{key}={value}" for key, value in options.items())
        return time_process(sys.executable, "-m", "monai.bundle", "run", *flags)

    def worker(self, name: str, request: Callable[..., Cost]) -> Cost | None:
        segment = {"action": "segment", "model": self.model}
        complete = {"action": "complete", "strokes": self.strokes, "model": None}
        requests = {
            "predict": segment,
            "predict --adapt": segment | {"adapt": True},
            "complete": complete,
            "complete --model": complete | {"model": self.model},
        }
        if name not in requests or self._channels > 1:  # Slicer sends one volume.
            return None
        self.trained()
        return request(**{"image": self.scan, "adapt": False, "out": self._out(".seg.nrrd")} | requests[name])

    def trained(self) -> Path:
        if not self.model.exists():
            self.python("train")
        return self.model

    def _out(self, suffix: str = "") -> Path:
        return self.folder / f"out{next(self._numbers)}{suffix}"

    def _call(self, name: str) -> tuple[list[Path], dict[str, object]] | None:
        model, out, mask = self.model, {"out": self._out()}, {"out": self._out(".nii.gz")}
        calls = {
            "simulate": ([self.labels], out),
            "check": ([self.dataset], out),
            "train": ([self.dataset], out | {"steps": STEPS}),
            "predict": ([model, self.images], out),
            "predict --adapt": ([model, self.images], out | {"adapt": True}),
            "adapt": ([model, self.images], out),
            "evaluate": ([self.folder / "moved", self.labels], {}),
            "complete": ([self.scan, self.strokes], mask),
            "complete --model": ([self.scan, self.strokes], mask | {"model": model}),
            "suggest": ([self.images], {"count": 1}),
            "suggest --model": ([self.images], out | {"model": model}),
            "few-shot": ([model, self.dataset], out),
            "export": ([model], {"out": self._out(".ts")}),
        }
        if name not in calls:
            return None
        arguments, options = calls[name]
        if model in (*arguments, *options.values()):
            self.trained()
        return arguments, options


COMMANDS = [
    "simulate",
    "check",
    "train",
    "predict",
    "complete",
    "complete --model",
    "predict --adapt",
    "adapt",
    "evaluate",
    "predict and evaluate",
    "suggest",
    "suggest --model",
    "few-shot",
    "export",
]
