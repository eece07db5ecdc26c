"""Short names for contents, which tell whether earlier work still applies."""

from __future__ import annotations

import hashlib
from pathlib import Path

from monai_weaksup import __version__
from monai_weaksup.bundle.files import SCRIPTS, WEIGHTS
from monai_weaksup.io.receipts import fingerprint_files

_LENGTH = 24
_MODEL_FILES = ("configs/*", SCRIPTS, WEIGHTS.as_posix())


def fingerprint(*values: object) -> str:
    """Return a name that changes with the `repr` of any value, and with this package's version."""
    return hashlib.sha256(ascii((__version__, values)).encode()).hexdigest()[:_LENGTH]


def fingerprint_model(root: Path) -> str:
    """Return a name that changes with a bundle's configs, scripts and weights."""
    files = (file for pattern in _MODEL_FILES for file in sorted(root.glob(pattern)))
    return fingerprint_files(filter(Path.is_file, files))
