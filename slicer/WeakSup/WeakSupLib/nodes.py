"""Between the nodes of a scene and the worker's files.

Files are in the volume's own coordinates, before any transform that it lies under. So the scan is never
resampled, and a result follows its volume when that is moved.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import slicer
import vtk

from WeakSupLib.jobs import JobError

Node = Any  # Slicer's wrapped classes have no type information.

_LABELMAP = "Binary labelmap"
_RESULT_OF = "WeakSup.ResultOf"


def write_volume(volume: Node, path: Path, *, compress: bool = False) -> None:
    """Write a volume's voxels and geometry, and leave the node's own file and state alone."""
    if volume.GetImageData() is None:
        raise JobError(f"'{volume.GetName()}' has no voxels.")
    with _temporary(volume.GetScene(), "vtkMRMLVolumeArchetypeStorageNode") as storage:
        storage.SetUseCompression(compress)
        _write(storage, volume, path)


def write_strokes(strokes: Node, volume: Node, path: Path) -> None:
    """Write all segments, hidden ones too, where they appear relative to `volume`."""
    scene = volume.GetScene()
    # Writing merges layers and renumbers segments, so it gets a copy.
    with (
        _temporary(scene, "vtkMRMLSegmentationNode") as copy,
        _temporary(scene, "vtkMRMLSegmentationStorageNode") as storage,
    ):
        segmentation = copy.GetSegmentation()
        segmentation.DeepCopy(strokes.GetSegmentation())
        if segmentation.GetSourceRepresentationName() != _LABELMAP:
            raise JobError(f"'{strokes.GetName()}' is made of surfaces. Edit it in the Segment Editor first.")
        frames = strokes.GetParentTransformNode(), volume.GetParentTransformNode()
        if frames[0] is not frames[1]:
            transform = vtk.vtkGeneralTransform()
            slicer.vtkMRMLTransformNode.GetTransformBetweenNodes(*frames, transform)
            copy.ApplyTransform(transform)
        _write(storage, copy, path)


def add_strokes(volume: Node, classes: Iterable[tuple[str, Sequence[int]]]) -> Node:
    """Add a segmentation to paint on `volume`, with an empty segment per name and RGB colour."""
    strokes = _add_segmentation(volume, "strokes")
    strokes.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    for name, colour in classes:
        strokes.GetSegmentation().AddEmptySegment("", name, [part / 255 for part in colour])
    return strokes


def add_result(volume: Node, path: Path, kind: str, *, colours_from: Node | None = None) -> Node:
    """Load a segmentation of `volume` as a new node, and hide the earlier results for that volume.

    Args:
        volume: The scan.
        path: A `.seg.nrrd` file.
        kind: Follows the volume's name in the node's.
        colours_from: A segmentation whose segments pass their colours on to those of the same name.
    """
    scene, result = volume.GetScene(), _add_segmentation(volume, kind)
    with _temporary(scene, "vtkMRMLSegmentationStorageNode") as storage:
        storage.SetFileName(str(path))
        if not storage.ReadData(result):
            scene.RemoveNode(result)
            raise JobError(f"The result cannot be read. {storage.GetUserMessages().GetAllMessagesAsString()}")
    result.SetAndObserveStorageNodeID(None)  # Slicer would offer to save it in the worker's folder.
    result.SetReferenceImageGeometryParameterFromVolumeNode(volume)
    colours = {each.GetName(): each.GetColor() for each in segments(colours_from)} if colours_from else {}
    for segment in segments(result):
        segment.SetColor(colours.get(segment.GetName(), segment.GetColor()))
    for index in range(scene.GetNumberOfNodesByClass("vtkMRMLSegmentationNode")):
        earlier = scene.GetNthNodeByClass(index, "vtkMRMLSegmentationNode")
        if earlier.GetNodeReference(_RESULT_OF) is volume:
            earlier.SetDisplayVisibility(False)
    result.SetNodeReferenceID(_RESULT_OF, volume.GetID())
    return result


def painted_on(strokes: Node) -> Node | None:
    """Return the volume that a segmentation was started on, if that is known."""
    return strokes.GetNodeReference(strokes.GetReferenceImageGeometryReferenceRole())


def segments(node: Node) -> list[Any]:
    """List a segmentation node's segments."""
    segmentation = node.GetSegmentation()
    return [segmentation.GetNthSegment(index) for index in range(segmentation.GetNumberOfSegments())]


def _add_segmentation(volume: Node, kind: str) -> Node:
    scene = volume.GetScene()
    name = scene.GenerateUniqueName(f"{volume.GetName()} {kind}")
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode")
    node.SetName(name)
    node.CreateDefaultDisplayNodes()
    node.SetAndObserveTransformNodeID(volume.GetTransformNodeID())
    return node


def _write(storage: Node, node: Node, path: Path) -> None:
    storage.SetFileName(str(path))
    if not storage.WriteData(node):
        raise JobError(f"{path} cannot be written. {storage.GetUserMessages().GetAllMessagesAsString()}")


@contextmanager
def _temporary(scene: Any, class_name: str) -> Iterator[Node]:
    node = getattr(slicer, class_name)()
    node.SetHideFromEditors(True)
    scene.AddNode(node)
    try:
        yield node
    finally:
        scene.RemoveNode(node)
