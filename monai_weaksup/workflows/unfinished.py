"""What `train` keeps on disk until its model is in place."""

from __future__ import annotations

import filecmp
import json
import shutil
from dataclasses import asdict
from pathlib import Path

import torch

from monai_weaksup.bundle import run_folder
from monai_weaksup.bundle.fingerprints import fingerprint
from monai_weaksup.bundle.training import unfinished_folder
from monai_weaksup.data import DatasetSpec
from monai_weaksup.engines.checkpoints import write_tensors
from monai_weaksup.engines.handlers import TermHistory
from monai_weaksup.io import atomic_path
from monai_weaksup.plan import Plan, read_plan

_BUNDLE_FOLDERS = ("configs", "docs", "models")


class UnfinishedRun:
    """The work of one command on one state of a data set, which the same command finds again.

    Other data or options get a folder of their own. So they never resume this run, nor destroy it
    before they have succeeded.

    Args:
        out: Where the model will go.
        dataset: The data set. Its files count as changed when their size or date has.
        options: Whatever else shapes the model.

    Attributes:
        bundle: Where the model is trained.
        cache_dir: The folder for the prepared scans, which all runs for `out` share.
    """

    def __init__(self, out: Path, dataset: DatasetSpec, options: object) -> None:
        stamps = [stamp for case in dataset.cases for stamp in case.stamps]
        self._out, self._all = out, unfinished_folder(out)
        own = self._all / fingerprint(dataset, stamps, options)
        self._plan, self._history = own / "plan.json", own / "history.pt"
        self.bundle, self.cache_dir = own / "bundle", self._all / "cases"

    @property
    def plan(self) -> Plan | None:
        """The plan that an earlier call began to follow."""
        return read_plan(**json.loads(self._plan.read_bytes())) if self._plan.exists() else None

    @property
    def is_displacing(self) -> bool:
        """Whether there is unfinished work for this model, but none that this run can use."""
        return self.plan is None and any(self._all.glob(f"*/{self._plan.name}"))

    @property
    def is_trained(self) -> bool:
        """Whether `bundle` is complete."""
        return self._history.exists() and self.bundle.exists()

    @property
    def is_being_delivered(self) -> bool:
        """Whether the model's place holds files of `bundle`, and none that `bundle` would change."""
        files = filter(Path.is_file, self.bundle.rglob("*")) if self.is_trained else ()
        pairs = [(file, self._out / file.relative_to(self.bundle)) for file in files]
        alike = [filecmp.cmp(file, copy, shallow=False) for file, copy in pairs if copy.exists()]
        return bool(alike) and all(alike)

    def begin(self, plan: Plan) -> None:
        """Record the plan, for every later call."""
        with atomic_path(self._plan) as temporary:
            temporary.write_text(json.dumps(asdict(plan)), "utf-8")

    def forget_bundle(self) -> None:
        """Make room for a fresh template. The checkpoints lie beside it, and stay."""
        self._history.unlink(missing_ok=True)
        shutil.rmtree(self.bundle, ignore_errors=True)

    def end(self, history: TermHistory) -> None:
        """Record that `bundle` is complete, and how its training went."""
        write_tensors(self._history, history.state_dict())

    def read_history(self) -> TermHistory:
        """Return what `end` recorded."""
        history = TermHistory()
        history.load_state_dict(torch.load(self._history, map_location="cpu", weights_only=True))
        return history

    def discard(self) -> None:
        """Delete the work of all runs for this model, and the files that were half written at a kill."""
        written = (run_folder(self._out), self._out, *(self._out / name for name in _BUNDLE_FOLDERS))
        halves = [half for folder in written for half in folder.glob(".partial-*")]
        for folder in (*halves, self.cache_dir):  # Until these are gone, the same command still finishes.
            shutil.rmtree(folder, ignore_errors=True)
        self._history.unlink()
        shutil.rmtree(self._all, ignore_errors=True)
