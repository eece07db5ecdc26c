"""Telling which of the files in a folder of predictions are still what a model makes of a scan."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from monai_weaksup.bundle import Model
from monai_weaksup.bundle.files import SCRIPTS, WEIGHTS
from monai_weaksup.bundle.fingerprints import fingerprint, fingerprint_files
from monai_weaksup.io import atomic_path, channel_paths, stored_files

_MODEL_FILES = ("configs/*", SCRIPTS, WEIGHTS.as_posix())


class Receipts:
    """A small hidden file per output, with fingerprints of its bytes and of all that it was made from.

    A receipt is written before its output is moved into place, so no output of ours lacks one.

    Args:
        folder: The folder of the predictions.
        model: The model, with its method of adaptation.
    """

    def __init__(self, folder: Path, model: Model) -> None:
        files = (file for pattern in _MODEL_FILES for file in sorted(model.root.glob(pattern)))
        self.folder, self._channels = folder, model.plan.channel_endings
        self._model = fingerprint_files(filter(Path.is_file, files)), model.inferer.method

    def origin(self, scan: Path) -> str:
        """Return the fingerprint of the model together with the present content of a scan."""
        files = (file for channel in channel_paths(scan, self._channels) for file in stored_files(channel))
        return fingerprint(self._model, fingerprint_files(files))

    def origin_of(self, output: Path) -> str | None:
        """Return what `output` was made from, unless it is not ours or has been changed since."""
        receipt = self._read(output)
        is_ours = (
            output.is_file() and "content" in receipt and receipt["content"] == fingerprint_files([output])
        )
        return receipt.get("origin") if is_ours else None

    def issue(self, output: Path, origin: str, staged: Path) -> None:
        """Record that the file `staged`, which is about to become `output`, was made from `origin`."""
        self._write(output, {"origin": origin, "content": fingerprint_files([staged])})

    def is_reported(self, output: Path) -> bool:
        """Tell whether the table and the page have been told of `output`."""
        return self._read(output).get("reported", False)

    def mark_reported(self, output: Path, *, is_reported: bool = True) -> None:
        """Record whether they have."""
        self._write(output, self._read(output) | {"reported": is_reported})

    def _path(self, output: Path) -> Path:
        return self.folder / ".receipts" / f"{fingerprint(output.relative_to(self.folder).parts)}.json"

    def _read(self, output: Path) -> dict[str, Any]:
        try:
            return json.loads(self._path(output).read_bytes())
        except (OSError, ValueError):
            return {}

    def _write(self, output: Path, receipt: dict[str, Any]) -> None:
        with atomic_path(self._path(output)) as temporary:
            temporary.write_text(json.dumps(receipt), "utf-8")
