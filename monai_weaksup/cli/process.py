"""The `weaksup` command as a process of its own."""

import atexit
import os
import sys

from monai_weaksup.cli.commands import main
from monai_weaksup.startup import keep_freed_memory


def run() -> None:
    """Run `main`. After a success, spare the time that Python takes to unload torch and MONAI."""
    atexit.register(_leave)  # The first to be registered is called last, after the libraries' own handlers.
    keep_freed_memory()
    succeeded = False
    try:
        main()
    except SystemExit as end:  # Typer raises it either way.
        succeeded = not end.code
        raise
    finally:
        if not succeeded:
            atexit.unregister(_leave)


def _leave() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(0)
