"""The client of `python -m monai_weaksup.worker`, which keeps the model loaded in another environment."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from WeakSupLib.jobs import Job, JobError
from WeakSupLib.process import Process

PROTOCOL = 1


class Worker:
    """Starts the worker when it is needed, and again whenever it has died or was cancelled.

    Args:
        python: The interpreter of an environment that has `monai_weaksup`.
        variables: The worker's environment variables, which must be free of Slicer's library paths.

    Attributes:
        process: The worker, if one was started.
    """

    def __init__(self, python: Path, variables: Mapping[str, str]) -> None:
        self.python, self.variables = python, variables
        self.process: Process | None = None
        self._cleanup = ExitStack()
        self._scratch: Path | None = None

    def start(self) -> Process:
        """Start the worker unless it runs, without waiting for its imports."""
        if self.process is None or not self.process.is_running:
            self.stop()
            # The worker tidies up after a crash of Slicer, and this folder after a crash of the worker.
            folder = self._cleanup.enter_context(
                TemporaryDirectory(prefix="weaksup-", ignore_cleanup_errors=True)
            )
            command = (self.python, "-I", "-X", "utf8", "-m", "monai_weaksup.worker")
            self.process = Process(command, {**self.variables, "TMPDIR": folder})
            self._cleanup.callback(self.process.stop)
        return self.process

    def ready(self) -> Job[Path]:
        """Wait for the worker, and return its private folder for exchanging files.

        Raises:
            JobError: The environment lacks `monai_weaksup`, or has a release that does not fit.
        """
        return (yield from self._greet(self.start()))

    def request(self, action: str, **arguments: Any) -> Job[dict[str, Any]]:
        """Return the final message, with a `result` or a `question`. Cancelling replaces the worker.

        Raises:
            JobError: The worker refused the request, or died of it.
        """
        process = self.start()
        yield from self._greet(process)
        process.write_line(json.dumps({"action": action, **arguments}, default=os.fspath))
        message: dict[str, Any] = {"stage": "Working"}
        try:
            while "stage" in message:
                line = yield from process.read_line(message["stage"])
                if line is None:
                    raise process.failure("The worker stopped, and is being restarted")
                message = json.loads(line)
        finally:
            if "stage" in message:  # Its answer must not reach the next request.
                self.stop()
                self.start()
        if "error" in message:
            raise JobError(message["error"], message.get("details", ""))
        return message

    def stop(self) -> None:
        """End the worker, and remove its folder."""
        self._cleanup.close()
        self.process = self._scratch = None

    def _greet(self, process: Process) -> Job[Path]:
        while self._scratch is None:
            line = yield from process.read_line("Starting the worker")
            if line is None:
                error = process.failure(f"{self.python} cannot run the worker")
                self.stop()
                raise JobError(f"{error}\nSet the environment up, or choose another.", error.details)
            if not line.startswith('{"protocol"'):  # An environment may print something at start-up.
                continue
            if (greeting := json.loads(line))["protocol"] != PROTOCOL:
                self.stop()
                raise JobError(
                    f"The monai_weaksup of {self.python} speaks protocol {greeting['protocol']}, and this "
                    f"extension {PROTOCOL}. Install both from the same release."
                )
            self._scratch = Path(greeting["scratch"])
        return self._scratch
