"""Timing a function, a process or a request to the Slicer worker, each with its peak memory. Linux only."""

from __future__ import annotations

import json
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import monai_weaksup

WEAKSUP = (sys.executable, "-m", "monai_weaksup")
PROCESSOR_TIME = "BENCHMARK_PROCESSOR_TIME"  # An environment variable, so that child processes see it too.

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["monai_weaksup.workflows.demo"])


class Cost(NamedTuple):
    seconds: float
    peak_mb: float

    @classmethod
    def of(cls, wall_seconds: float, processor_seconds: float, peak_mb: float) -> Cost:
        return cls(processor_seconds if PROCESSOR_TIME in os.environ else wall_seconds, peak_mb)

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_mb:.0f} MB"


def apart(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call a function in a new process that has imported the package.

    A child's peak memory starts at its parent's, so this process never imports torch.
    """
    with ProcessPoolExecutor(1, _FORKS, initializer=warnings.simplefilter, initargs=("ignore",)) as pool:
        return pool.submit(function, *arguments).result()


def time_function(name: str, arguments: Sequence[object], options: Mapping[str, object]) -> Cost:
    """Time the first call of one of the package's functions, after the imports."""
    return apart(_time_call, name, arguments, options)


def _time_call(name: str, arguments: Sequence[object], options: Mapping[str, object]) -> Cost:
    function = getattr(monai_weaksup, name)
    start, processor = time.perf_counter(), time.process_time()
    function(*arguments, **options)
    return Cost.of(time.perf_counter() - start, time.process_time() - processor, _peak_mb(os.getpid()))


def time_process(*command: object, **variables: str) -> Cost:
    """Time a whole process, with further environment variables."""
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=os.environ | variables
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        if status:
            log.seek(0)
            raise RuntimeError(f"{process.args} failed:\n{log.read()}")
    return Cost.of(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


@contextmanager
def slicer_worker() -> Iterator[Callable[..., Cost]]:
    """Start the worker, and yield a function that times a request. Without one it waits for the greeting."""
    command = [sys.executable, "-m", "monai_weaksup.worker"]
    pipes: dict[str, Any] = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.DEVNULL,
    }
    with subprocess.Popen(command, text=True, **pipes) as worker:

        def time_request(**request: object) -> Cost:
            Path(f"/proc/{worker.pid}/clear_refs").write_text("5")  # Resets the peak.
            start, processor = time.perf_counter(), _processor_seconds(worker.pid)
            if request:
                print(json.dumps(request, default=str), file=worker.stdin, flush=True)
            answer = next(message for message in map(json.loads, worker.stdout) if "stage" not in message)
            if "error" in answer:
                raise RuntimeError(f"{request} failed: {answer}")
            seconds = time.perf_counter() - start
            return Cost.of(seconds, _processor_seconds(worker.pid) - processor, _peak_mb(worker.pid))

        yield time_request


def _peak_mb(pid: int) -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def _processor_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
