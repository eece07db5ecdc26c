"""Recognising that memory ran out, which each library reports in its own way."""

from __future__ import annotations

import re

OUT_OF_MEMORY = (
    "There is not enough memory. Close other programs, crop the scans, or use a machine with more. "
    "In prediction, leave out --probabilities and --adapt. If the GPU is full, pass --device cpu."
)

# What torch says on a CPU, on Windows and on a GPU, and what ITK, C++ and the system say.
_WORDING = re.compile(
    r"can't allocate memory|DefaultCPUAllocator: not enough memory|out of memory"
    r"|Failed to allocate memory|bad_alloc|Cannot allocate memory"
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Tell whether an error, or one that it was raised from, comes from a failed allocation."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
        return True
    if isinstance(error, RuntimeError | OSError) and _WORDING.search(str(error)):
        return True
    return is_out_of_memory(error.__cause__)
