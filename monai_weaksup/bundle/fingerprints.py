"""Short names for contents, which tell whether earlier work still applies."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

from monai_weaksup import __version__

_LENGTH = 24
_BLOCK_BYTES = 2**20


def fingerprint(*values: object) -> str:
    """Return a name that changes with the `repr` of any value, and with this package's version."""
    return hashlib.sha256(ascii((__version__, values)).encode()).hexdigest()[:_LENGTH]


def fingerprint_files(files: Iterable[Path]) -> str:
    """Return a name that changes with the bytes of any file, but not with its place or date."""
    digest = hashlib.sha256()
    for file in files:
        with file.open("rb") as stream:
            while block := stream.read(_BLOCK_BYTES):
                digest.update(block)
    return digest.hexdigest()[:_LENGTH]
