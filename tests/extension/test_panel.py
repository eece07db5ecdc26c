"""The panel's `.ui` file and its wiring, in PySide with stand-ins for the application's own widgets."""

import importlib
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("slicer_core")
pytest.importorskip("PySide6.QtWidgets", exc_type=ImportError)

from PySide6 import QtCore, QtUiTools, QtWidgets

from WeakSupLib.nodes import segments

MODULE = Path(__file__).parents[2] / "slicer" / "WeakSup"


class PathEdit(QtWidgets.QLineEdit):
    currentPath = property(QtWidgets.QLineEdit.text, QtWidgets.QLineEdit.setText)


class LineEdit(QtWidgets.QLineEdit):
    text = property(QtWidgets.QLineEdit.text)  # As in PythonQt.


class NodeBox(QtWidgets.QComboBox):
    currentNodeChanged = QtCore.Signal(object)
    node = None

    def currentNode(self):
        return self.node

    def setCurrentNode(self, node):
        self.node = node
        self.currentNodeChanged.emit(node)


class StrictModel(QtWidgets.QGroupBox):
    text = QtCore.Property(str, QtWidgets.QGroupBox.title, QtWidgets.QGroupBox.setTitle)


class Panel(QtWidgets.QWidget):
    def setMRMLScene(self, scene):
        self.scene = scene


class Loader(QtUiTools.QUiLoader):
    def createWidget(self, kind, parent=None, name=""):
        stand_in = {
            "ctkPathLineEdit": PathEdit,
            "QLineEdit": LineEdit,
            "qMRMLNodeComboBox": NodeBox,
            "ctkCollapsibleButton": StrictModel,
            "qMRMLWidget": Panel,
        }.get(kind)
        widget = stand_in(parent) if stand_in else super().createWidget(kind, parent, name)
        widget.setObjectName(name)
        return widget


class ModuleWidget:
    def setup(self):
        self.parent = QtWidgets.QWidget()
        self.layout = QtWidgets.QVBoxLayout(self.parent)

    def resourcePath(self, name):
        return str(MODULE / "Resources" / name)


@pytest.fixture(scope="module")
def application():
    return QtWidgets.QApplication.instance() or QtWidgets.QApplication(["panel", "-platform", "offscreen"])


@pytest.fixture
def panel(application, slicer, scene, worker, tmp_path, monkeypatch):
    errors, editor, loader = [], {}, Loader()
    setters = ("setSegmentationNode", "setSourceVolumeNode", "setActiveEffectByName")
    widget = SimpleNamespace(
        **{name: lambda value, name=name: editor.update({name: value}) for name in setters}
    )
    for name, function in {
        "loadUI": loader.load,
        "childWidgetVariables": lambda root: SimpleNamespace(
            **{child.objectName(): child for child in root.findChildren(QtWidgets.QWidget)}
        ),
        "startupEnvironment": dict,
        "errorDisplay": lambda text, **_: errors.append(text),
        "selectModule": lambda name: None,
        "getModuleWidget": lambda name: SimpleNamespace(editor=widget),
    }.items():
        monkeypatch.setattr(slicer.util, name, function)
    settings = QtCore.QSettings(str(tmp_path / "settings.ini"), QtCore.QSettings.IniFormat)
    bases = SimpleNamespace(ScriptedLoadableModule=object, ScriptedLoadableModuleWidget=ModuleWidget)
    monkeypatch.setitem(sys.modules, "slicer.ScriptedLoadableModule", bases)
    monkeypatch.setitem(sys.modules, "qt", QtCore)
    monkeypatch.setattr(slicer, "mrmlScene", scene, raising=False)
    monkeypatch.setattr(QtCore, "QSettings", lambda: settings)
    module = importlib.import_module("WeakSup")
    monkeypatch.setattr(module, "Worker", lambda *_: worker)
    panel = module.WeakSupWidget()
    panel.errors, panel.editor = errors, editor
    panel.setup()
    panel.ui.pythonPath.currentPath = str(worker.python)
    return panel


def press(panel, button):
    getattr(panel.ui, button).click()
    assert not panel.ui.applyButton.isEnabled()
    while not panel.ui.applyButton.isEnabled():
        QtCore.QCoreApplication.processEvents(QtCore.QEventLoop.WaitForMoreEvents)
    return panel.ui.statusLabel.text()


@pytest.mark.parametrize(
    ("button", "missing"),
    [
        *(
            (f"{name}Button", "a volume")
            for name in ("apply", "newStrokes", "paint", "complete", "correct", "save")
        ),
        ("setUpButton", "a Python to build on"),
    ],
)
def test_a_button_says_what_is_missing(panel, button, missing):
    assert [press(panel, button)] == panel.errors == [f"Choose {missing}."]


def test_from_apply_to_a_saved_case(panel, model, phantoms, load, tmp_path):
    ui, volume = panel.ui, load(phantoms / "images" / "patient0.nii.gz", "patient0")
    ui.volumeSelector.setCurrentNode(volume)
    ui.modelPath.currentPath, ui.datasetPath.currentPath = str(model), str(tmp_path / "set")
    assert press(panel, "applyButton") == "Added 'patient0 segmented'."
    prediction = volume.GetScene().GetFirstNodeByName("patient0 segmented")

    press(panel, "newStrokesButton")
    strokes = ui.strokesSelector.currentNode()
    assert list(panel.editor.values()) == [strokes, volume, "Paint"]
    strokes.GetSegmentation().DeepCopy(prediction.GetSegmentation())
    segments(strokes)[1].SetName("background")
    assert press(panel, "completeButton") == "Added 'patient0 completed'."
    assert press(panel, "correctButton") == "Added 'patient0 corrected'."
    assert press(panel, "saveButton") == f"Saved as {tmp_path / 'set' / 'images' / 'patient0.nrrd'}."

    assert not panel.parent.grab().isNull()
    assert panel.parent.minimumSizeHint().width() < 400  # Wider, and it would push Slicer's views aside.
    ui.volumeSelector.setCurrentNode(load(phantoms / "images" / "patient1.nii.gz"))
    assert press(panel, "saveButton") == "Choose a segmentation with strokes."
    panel.setup()
    assert panel.ui.modelPath.currentPath == str(model)


def test_cancel_frees_the_panel(panel):
    panel.ui.applyButton.click()
    panel.ui.cancelButton.click()
    QtCore.QCoreApplication.processEvents()
    assert (panel.ui.statusLabel.text(), panel.errors) == ("Cancelled.", [])
    assert (panel.ui.applyButton.isEnabled(), panel.ui.cancelButton.isEnabled()) == (True, False)
