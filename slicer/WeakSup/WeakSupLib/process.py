"""A child process whose output is read without blocking."""

from __future__ import annotations

import queue
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from WeakSupLib.jobs import Job, JobError

_PATIENCE_S = (
    0.02  # While a step waits, the reading thread can run. Slicer's idle event loop does not let it.
)
_LOG_CHARACTERS = 4000


class Process:
    """Runs a program without a shell or a console window.

    Args:
        command: The program and its arguments.
        variables: Its whole environment.

    Raises:
        JobError: The program cannot be started.
    """

    def __init__(self, command: Sequence[str | Path], variables: Mapping[str, str]) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it.)
        try:
            self._child = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._log,
                env=variables,
                encoding="utf-8",
                errors="replace",
                creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
            )
        except OSError as error:
            self._log.close()
            raise JobError(f"{command[0]} cannot be started: {error.strerror}.") from error
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        threading.Thread(target=self._forward_output, daemon=True).start()

    @property
    def pid(self) -> int:
        """The process's number."""
        return self._child.pid

    @property
    def is_running(self) -> bool:
        """Whether it has not ended yet."""
        return self._child.poll() is None

    def write_line(self, line: str) -> None:
        """Send a line. If the process has died, `read_line` will tell."""
        with suppress(OSError):
            print(line, file=self._child.stdin, flush=True)

    def read_line(self, status: str) -> Job[str | None]:
        """Yield `status` until there is a line of output. Return that, or None at the end of the output."""
        while True:
            yield status
            with suppress(queue.Empty):
                return self._lines.get(timeout=_PATIENCE_S)

    def wait(self) -> int:
        """Return the exit status, once the output has ended."""
        return self._child.wait()

    def failure(self, summary: str, output: str = "") -> JobError:
        """Describe why the process ended, by its last complaint, or else by the end of its `output`."""
        status = self.wait()
        self._log.seek(0)
        log = (self._log.read().decode("utf-8", "replace") or output).strip()[-_LOG_CHARACTERS:]
        cause = log.splitlines()[-1] if log and status > 0 else "It may have run out of memory."
        return JobError(f"{summary} (exit status {status}). {cause}", log)

    def stop(self) -> None:
        """End the process at once."""
        self._child.kill()
        self._child.wait()
        self._log.close()
        with suppress(OSError):
            self._child.stdin.close()  # type: ignore[union-attr]

    def _forward_output(self) -> None:
        with self._child.stdout as output:  # type: ignore[union-attr]
            for line in output:
                self._lines.put(line.rstrip())
        self._lines.put(None)
