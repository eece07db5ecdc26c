"""Keeping models, and their latest prediction, between requests."""

from __future__ import annotations

from functools import lru_cache
from pathlib import Path
from typing import Any

from monai_weaksup.bundle import Model
from monai_weaksup.bundle.files import SCRIPTS
from monai_weaksup.io.receipts import fingerprint_files


class WarmModel(Model):
    """A model that predicts a scan only once in a row, however often its strokes are corrected."""

    _latest: tuple[str, dict[str, Any]] | None = None

    def predict(self, scan: Path) -> dict[str, Any]:
        # Every request saves its scan anew, and a volume can be edited in place, so only the content counts.
        content = fingerprint_files([scan])
        if self._latest is None or self._latest[0] != content:
            self._latest = None  # Make room first.
            self._latest = content, super().predict(scan)
        return self._latest[1]


def warm_model(root: Path, *, adapt: bool, probabilities: bool) -> WarmModel:
    """Return the model of the previous call, unless an argument or a file of the bundle has changed since."""
    files = sorted(file for pattern in ("configs/*", "models/*", SCRIPTS) for file in root.glob(pattern))
    version = tuple((file.name, file.stat().st_mtime_ns, file.stat().st_size) for file in files)
    return _load(root, version, adapt, probabilities)


@lru_cache(maxsize=1)
def _load(root: Path, version: object, adapt: bool, probabilities: bool) -> WarmModel:
    return WarmModel(root, method="auto" if adapt else None, probabilities=probabilities)
