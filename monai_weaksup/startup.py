"""Importing torch and MONAI, which takes longer than most commands, as late and as fast as possible."""

from __future__ import annotations

import gc
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """Import a module with the garbage collector paused.

    The libraries make a million objects that all stay alive, and it would search them over and over.
    """
    if not gc.isenabled():  # The program manages the collector itself.
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        if not gc.get_freeze_count():  # What the program has frozen, or Python 3.12 itself, must stay so.
            gc.freeze()
            gc.unfreeze()  # Together they move everything to the oldest generation, without a search.
        gc.enable()
