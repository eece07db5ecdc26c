"""Tuning a process that is ours alone: the `weaksup` command, or the worker. The library never does."""

from __future__ import annotations

import ctypes
import gc
import platform
from importlib import import_module
from types import ModuleType

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Ask glibc to keep freed memory for reuse, for the rest of the process. Elsewhere do nothing.

    By default it hands a step's activations back to the system, and faults them in again page by page.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)
        mallopt(_M_TRIM_THRESHOLD, 2**30)


def import_quickly(name: str) -> ModuleType:
    """Import a module with the garbage collector paused.

    The libraries make a million objects that all stay alive, and it would search them over and over.
    """
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.unfreeze()  # Together they move everything to the oldest generation, without a search.
        gc.enable()
