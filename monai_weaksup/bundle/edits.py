"""Remembering what a bundle held when it was written, so that later edits are not replaced."""

from __future__ import annotations

import json
from pathlib import Path

from monai_weaksup.bundle.files import run_folder, shared_files
from monai_weaksup.bundle.foreign import is_foreign
from monai_weaksup.io import atomic_path, read_json
from monai_weaksup.io.receipts import RECEIPTS, fingerprint_files


def record_bundle(root: Path) -> None:
    """Store the fingerprints of a bundle's files beside it, since the bundle itself is for sharing."""
    files = shared_files(root, foreign=is_foreign(root))
    contents = {file.as_posix(): fingerprint_files([root / file]) for file in files}
    with atomic_path(_record(root)) as temporary:
        temporary.write_text(json.dumps(contents), "utf-8")


def forget_bundle(root: Path) -> None:
    """Delete the record of a bundle that is about to be replaced."""
    _record(root).unlink(missing_ok=True)


def edited_files(root: Path) -> list[Path]:
    """List the files that differ from the record. A bundle without one has none."""
    contents = read_json(_record(root)) if _record(root).is_file() else {}
    files = {root / name: content for name, content in contents.items() if (root / name).is_file()}
    return [file for file, content in files.items() if fingerprint_files([file]) != content]


def _record(root: Path) -> Path:
    return run_folder(root) / RECEIPTS / "bundle.json"
