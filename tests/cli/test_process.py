import subprocess
import sys

import pytest

from monai_weaksup import __version__

PROGRAM = """
import atexit
from monai_weaksup.cli import commands, process

@commands.app.command()
def succeed():
    atexit.register(print, "tidied")

@commands.app.command()
def crash():
    raise KeyError

process.run()
"""


@pytest.mark.parametrize(
    ("argument", "status", "output"),
    [("--version", 0, f"{__version__}\n"), ("succeed", 0, "tidied\n"), ("crash", 1, ""), ("nothing", 2, "")],
)
def test_leaving_early_keeps_the_status_the_output_and_the_exit_handlers(argument, status, output):
    result = subprocess.run([sys.executable, "-c", PROGRAM, argument], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, output)
