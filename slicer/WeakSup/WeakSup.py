"""The 3D Slicer module: a panel that hands its widgets' values to `WeakSupLib`."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import qt
import slicer
from slicer.ScriptedLoadableModule import ScriptedLoadableModule, ScriptedLoadableModuleWidget

from WeakSupLib import actions
from WeakSupLib.actions import Outcome
from WeakSupLib.environment import set_up
from WeakSupLib.jobs import Job, JobError
from WeakSupLib.nodes import Node
from WeakSupLib.worker import Worker

_REMEMBERED = ("modelPath", "datasetPath", "pythonPath", "basePythonPath", "sourcePath", "environmentPath")
_STEP_MS = 10


class WeakSup(ScriptedLoadableModule):
    """The module's entry in Slicer's list."""

    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        parent.title = "WeakSup"
        parent.categories = ["Segmentation"]
        parent.dependencies = ["Segmentations", "SegmentEditor"]
        parent.contributors = ["The monai_weaksup developers"]
        parent.helpText = (
            "Segment with a MONAI bundle, complete or correct from strokes, and save them for training. "
            "A bundle's configs are code, so use only bundles that you trust. "
            "This is research software, not a medical device."
        )


class WeakSupWidget(ScriptedLoadableModuleWidget):
    """Runs one job at a time, a step per tick of a timer."""

    def setup(self) -> None:
        super().setup()
        panel = slicer.util.loadUI(self.resourcePath("UI/WeakSup.ui"))
        panel.setMRMLScene(slicer.mrmlScene)
        self.layout.addWidget(panel)
        self.ui = ui = slicer.util.childWidgetVariables(panel)
        self._variables = slicer.util.startupEnvironment()
        self._worker: Worker | None = None
        self._job: Job[Outcome] | None = None
        self._timer = qt.QTimer()
        self._timer.setSingleShot(True)  # No step begins while another one shows a dialog.
        self._timer.timeout.connect(self._step)

        for button, job in (
            (ui.applyButton, self._segment),
            (ui.newStrokesButton, self._new_strokes),
            (ui.paintButton, self._paint),
            (ui.completeButton, self._complete),
            (ui.correctButton, self._correct),
            (ui.saveButton, self._save),
            (ui.setUpButton, self._set_up),
        ):
            button.clicked.connect(partial(self._begin, job))
        ui.cancelButton.clicked.connect(lambda *_: self._end("Cancelled."))
        ui.volumeSelector.currentNodeChanged.connect(self._forget_case)
        self._restore_paths()
        self._end("" if ui.pythonPath.currentPath else "Set the environment up first.")
        ui.environmentSection.collapsed = bool(ui.pythonPath.currentPath)

    def enter(self) -> None:
        """Let the worker do its imports while the user chooses a volume."""
        if self._job is None and self.ui.pythonPath.currentPath:
            try:
                self._current_worker().start()
            except JobError as error:
                self._end(str(error))

    def cleanup(self) -> None:
        """End the job and the worker when Slicer exits."""
        self._end("")
        if self._worker is not None:
            self._worker.stop()

    def _segment(self) -> Job[Outcome]:
        volume, model, adapt = self._volume(), self._model(), self.ui.adaptBox.isChecked()
        return (yield from actions.segment(self._current_worker(), volume, model, adapt=adapt))

    def _new_strokes(self) -> Job[Outcome]:
        volume, model = self._volume(), self._model() if self.ui.modelPath.currentPath else None
        outcome = yield from actions.new_strokes(self._current_worker(), volume, model)
        self.ui.strokesSelector.setCurrentNode(outcome.node)
        yield from self._paint()
        return outcome

    def _paint(self) -> Job[Outcome]:
        volume, strokes = self._volume(), self._strokes()
        yield "Opening the Segment Editor"
        slicer.util.selectModule("SegmentEditor")
        editor = slicer.util.getModuleWidget("SegmentEditor").editor
        editor.setSegmentationNode(strokes)
        editor.setSourceVolumeNode(volume)
        editor.setActiveEffectByName("Paint")
        return Outcome("")

    def _complete(self) -> Job[Outcome]:
        return (yield from actions.complete(self._current_worker(), self._volume(), self._strokes()))

    def _correct(self) -> Job[Outcome]:
        inputs, adapt = (self._volume(), self._strokes(), self._model()), self.ui.adaptBox.isChecked()
        return (yield from actions.complete(self._current_worker(), *inputs, adapt=adapt))

    def _save(self) -> Job[Outcome]:
        self.ui.cancelButton.setEnabled(False)  # A killed worker would leave half of a copy behind.
        volume, strokes = self._volume(), self._strokes()
        folder, name = (
            _path(self.ui.datasetPath, "a data set folder"),
            self.ui.nameEdit.text or volume.GetName(),
        )
        confirm = partial(slicer.util.confirmYesNoDisplay, textFormat=qt.Qt.PlainText)
        return (
            yield from actions.save(self._current_worker(), volume, strokes, folder, name, confirm=confirm)
        )

    def _set_up(self) -> Job[Outcome]:
        base = _path(self.ui.basePythonPath, "a Python to build on")
        folder = _path(self.ui.environmentPath, "a folder for the environment")
        if self._worker is not None:
            self._worker.stop()
        python = yield from set_up(base, self.ui.sourcePath.currentPath, folder, self._variables)
        self.ui.pythonPath.currentPath = str(python)
        yield from self._current_worker().ready()
        return Outcome("The environment is ready.")

    def _begin(self, job: Callable[[], Job[Outcome]], *_: object) -> None:
        self._job, self._began = job(), time.monotonic()
        self._show_busy(True)
        self._timer.start(0)

    def _step(self) -> None:
        if self._job is None:
            return
        try:
            status = next(self._job)
        except StopIteration as end:
            self._end(end.value.note)
        except JobError as error:
            self._end(str(error))
            details = {"detailedText": error.details} if error.details else {}
            slicer.util.errorDisplay(str(error), textFormat=qt.Qt.PlainText, **details)
        except Exception as error:
            self._end(f"{type(error).__name__}: {error}")
            raise
        else:
            self.ui.statusLabel.setText(f"{status} ({time.monotonic() - self._began:.0f} s)")
            self._timer.start(_STEP_MS)

    def _end(self, status: str) -> None:
        job, self._job = self._job, None
        self._show_busy(False)
        self.ui.statusLabel.setText(status)
        if job is not None:
            for name in _REMEMBERED:
                qt.QSettings().setValue(f"WeakSup/{name}", getattr(self.ui, name).currentPath)
            job.close()

    def _forget_case(self, *_: object) -> None:
        """Keep one scan's strokes and name from being used with the next."""
        self.ui.strokesSelector.setCurrentNode(None)
        self.ui.nameEdit.clear()

    def _show_busy(self, is_busy: bool) -> None:
        self.ui.controls.setEnabled(not is_busy)
        self.ui.cancelButton.setEnabled(is_busy)
        self.ui.progressBar.setMaximum(0 if is_busy else 1)

    def _restore_paths(self) -> None:
        clone = Path(__file__).resolve().parents[2]
        defaults = {
            "basePythonPath": shutil.which("python3", path=self._variables.get("PATH", "")) or "",
            "sourcePath": str(clone) if (clone / "pyproject.toml").is_file() else "",
            "environmentPath": str(Path.home() / "weaksup-environment"),
        }
        for name in _REMEMBERED:
            getattr(self.ui, name).currentPath = qt.QSettings().value(
                f"WeakSup/{name}", defaults.get(name, "")
            )

    def _current_worker(self) -> Worker:
        python = _path(self.ui.pythonPath, "the worker's Python under Environment, or press Set up")
        if self._worker is None or self._worker.python != python:
            if self._worker is not None:
                self._worker.stop()
            self._worker = Worker(python, self._variables)
        return self._worker

    def _volume(self) -> Node:
        return _chosen(self.ui.volumeSelector.currentNode(), "a volume")

    def _strokes(self) -> Node:
        return _chosen(self.ui.strokesSelector.currentNode(), "a segmentation with strokes")

    def _model(self) -> Path:
        return _path(self.ui.modelPath, "the folder of a model")


def _path(edit: Any, what: str) -> Path:
    return Path(_chosen(edit.currentPath, what)).expanduser().absolute()


def _chosen(value: Any, what: str) -> Any:
    if not value:
        raise JobError(f"Choose {what}.")
    return value
