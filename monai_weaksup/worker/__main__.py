"""`python -m monai_weaksup.worker`: answer requests until standard input closes."""

from __future__ import annotations

import os
import sys
from tempfile import TemporaryDirectory
from typing import TextIO

from monai_weaksup.startup import import_quickly, keep_freed_memory
from monai_weaksup.worker.server import serve


def main() -> None:
    """Serve, with a folder for the client's files that is removed even if the client crashes."""
    requests, replies = _claim_streams()
    actions = import_quickly("monai_weaksup.worker.actions")  # What that prints is now harmless.
    keep_freed_memory()
    with TemporaryDirectory(prefix="weaksup-") as scratch:
        serve(actions.ACTIONS, requests, replies, scratch=scratch)


def _claim_streams() -> tuple[TextIO, TextIO]:
    """Take standard input and output for the protocol, out of reach of a bundle's code and of C libraries."""
    requests = os.fdopen(os.dup(sys.stdin.fileno()), "r", encoding="utf-8")
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    return requests, replies


if __name__ == "__main__":
    main()
