"""The `weaksup` command: argument parsing and terminal output, and nothing else."""

from monai_weaksup.cli.commands import app, main

__all__ = ["app", "main"]
