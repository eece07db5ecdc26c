import os
import sys
from pathlib import Path

import pytest

from WeakSupLib.worker import Worker


@pytest.fixture(scope="session")
def slicer():
    # Without slicer-core, `import slicer` finds this repository's folder of that name.
    pytest.importorskip("slicer_core")
    import slicer

    return slicer


@pytest.fixture
def scene(slicer):
    """A scene with the logic that the application attaches to its own."""
    scene, application = slicer.vtkMRMLScene(), slicer.vtkMRMLApplicationLogic()
    application.SetMRMLScene(scene)
    segmentations = slicer.vtkSlicerSegmentationsModuleLogic()
    segmentations.SetMRMLApplicationLogic(application)
    segmentations.SetMRMLScene(scene)
    yield scene
    scene.Clear(True)


@pytest.fixture
def load(slicer, scene):
    """Load a scan or a segmentation with Slicer's own readers."""

    def load(path, name="scan"):
        is_segmentation = path.name.endswith(".seg.nrrd")
        kinds = ("Segmentation", "Segmentation") if is_segmentation else ("ScalarVolume", "VolumeArchetype")
        node = scene.AddNewNodeByClass(f"vtkMRML{kinds[0]}Node", name)
        storage = scene.AddNewNodeByClass(f"vtkMRML{kinds[1]}StorageNode")
        storage.SetFileName(str(path))
        assert storage.ReadData(node)
        return node

    return load


@pytest.fixture(scope="session")
def worker():
    worker = Worker(Path(sys.executable), os.environ)
    worker.start()
    yield worker
    worker.stop()
