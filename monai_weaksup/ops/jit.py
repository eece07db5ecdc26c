"""Compile CPU kernels with Numba and spread them over threads.

Kernels are serial and release the GIL, and plain Python threads run them side by side. Numba's own
threading layers are avoided: its OpenMP layer aborts in a forked data-loader worker, its work queue
aborts when two threads call it at once, and TBB is rarely installed.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any, TypeVar

import numba
import torch

Function = TypeVar("Function", bound=Callable[..., Any])
Task = TypeVar("Task")


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, to run without the GIL.

    The machine code is cached beside the source, or else in the user's cache folder. Where neither can
    be written, each process compiles it anew. Division by zero follows NumPy and does not raise.
    """
    try:
        return numba.njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # Numba found no folder to write to.
        return numba.njit(function, nogil=True, error_model="numpy")


def can_run_kernel(values: torch.Tensor) -> bool:
    """Tell whether a kernel can take a tensor: single precision on the CPU, and not traced by a compiler."""
    is_suitable = values.is_cpu and values.dtype == torch.float32 and values.numel() > 0
    return is_suitable and not torch.compiler.is_compiling()


def run_tasks(work: Callable[[Task], object], tasks: Iterable[Task]) -> None:
    """Call `work` on every task, on up to `torch.get_num_threads()` threads, the caller's among them.

    Threads take the next task when they are free, so tasks must not depend on each other's order or
    write to the same memory. An exception is raised here once every thread has stopped.
    """
    pending = deque(tasks)

    def drain() -> None:
        try:
            while True:
                try:
                    task = pending.popleft()
                except IndexError:
                    return
                work(task)
        finally:
            pending.clear()  # After an error or an interrupt, the other threads stop too.

    spare_threads = torch.get_num_threads() - 1
    helpers = [
        _pool(os.getpid(), spare_threads).submit(drain) for _ in range(min(spare_threads, len(pending) - 1))
    ]
    try:
        drain()
    finally:
        # A helper still in the queue has nothing to do, and waiting for it could deadlock a nested call.
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


@cache
def _pool(process_id: int, threads: int) -> ThreadPoolExecutor:
    """Return a pool per process, since a forked child inherits its parent's pool but not the threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix=f"weaksup-{process_id}")
