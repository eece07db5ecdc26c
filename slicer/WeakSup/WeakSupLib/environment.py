"""Making the Python environment that the worker runs in."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from WeakSupLib.jobs import Job, JobError
from WeakSupLib.process import Process

_WHEELS = "monai_weaksup-*.whl"


def set_up(base_python: Path, source: str, folder: Path, variables: Mapping[str, str]) -> Job[Path]:
    """Create or update a virtual environment with `monai_weaksup`, and return its interpreter.

    Args:
        base_python: Python 3.10 or newer, installed outside Slicer.
        source: What to install: see `pip_arguments`.
        folder: The environment's place. It is new or empty, or an environment already.
        variables: The environment variables for every step.

    Raises:
        JobError: An argument is unusable, or a step failed.
    """
    arguments = pip_arguments(source)
    if folder.is_dir() and any(folder.iterdir()) and not (folder / "pyvenv.cfg").is_file():
        raise JobError(f"{folder} holds other files. Choose an empty folder for the environment.")
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    yield from _run("Creating the environment", [base_python, "-I", "-m", "venv", folder], variables)
    pip = ["-I", "-u", "-m", "pip", "install", "--no-input", "--disable-pip-version-check"]
    yield from _run("Installing", [python, *pip, *arguments], variables)
    # pip keeps an installed package of the same version, although its code may differ.
    yield from _run("Updating", [python, *pip, "--force-reinstall", "--no-deps", *arguments], variables)
    return python


def pip_arguments(source: str) -> list[str]:
    """Return what pip installs from a clone, a wheel, a `git+` URL or, offline, a folder of wheels.

    Raises:
        JobError: It is none of those. A bare name is refused, since the project is not on PyPI and
            anybody could publish a package of its name there.
    """
    if (source := source.strip()).startswith("git+"):
        return [source]
    path = Path(source).expanduser().absolute()
    if source and (path.is_file() or (path / "pyproject.toml").is_file()):
        return [str(path)]
    wheels = sorted(path.glob(_WHEELS)) if source else []
    if len(wheels) > 1:
        raise JobError(f"{path} has {len(wheels)} wheels of monai_weaksup. Keep one.")
    if not wheels:
        raise JobError(
            f"'{source}' is not a clone of monai_weaksup, a wheel, a folder with {_WHEELS} or a git+ URL."
        )
    return ["--no-index", "--find-links", path.as_uri(), str(wheels[0])]


def _run(step: str, command: Sequence[str | Path], variables: Mapping[str, str]) -> Job[None]:
    """Run a program, with its latest line of output as the status."""
    with ExitStack() as stack:
        process, status, output = Process(command, variables), step, ""
        stack.callback(process.stop)
        while (line := (yield from process.read_line(status))) is not None:
            status, output = f"{step}: {line.strip():.70}", f"{output}\n{line}"
        if process.wait():
            raise process.failure(f"{step} failed", output)
