"""The extension's logic on Slicer's real MRML classes, with the real worker."""

import nibabel
import numpy as np
import pytest
import slicerio
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from monai_weaksup import predict, train
from monai_weaksup.data.synthetic.phantom import make_phantom
from monai_weaksup.io.segments import class_colour

pytest.importorskip("slicer_core")

import slicer
import vtk
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

from WeakSupLib import actions
from WeakSupLib.jobs import JobError, finish
from WeakSupLib.nodes import segments

TILT = Rotation.from_euler("xyz", [10, -8, 15], degrees=True).as_matrix()
GEOMETRIES = {
    "oblique": from_matvec(TILT, [40, -70, 25]),
    "anisotropic": from_matvec(np.diag([0.9, 1.0, 1.2]), [-5, 9, 100]),
    "left-handed": from_matvec(TILT @ np.diag([0.9, 1.0, -1.2]), [40, -70, 25]),
}
IMAGE, MASK = make_phantom(3)[0].data[0], make_phantom(3)[1].data
TRUTH = {"body": MASK == 1, "tail": MASK == 2}


def write_scan(folder, affine):
    nibabel.save(nibabel.Nifti1Image(IMAGE, affine), folder / "scan.nii.gz")
    return folder / "scan.nii.gz"


def as_array(matrix):
    return np.array([[matrix.GetElement(row, column) for column in range(4)] for row in range(4)])


def as_matrix(array):
    matrix = vtk.vtkMatrix4x4()
    matrix.DeepCopy(array.ravel().tolist())
    return matrix


def shown(node, affine):
    """Return where Slicer shows each segment, as masks on the grid that `affine` places in the world."""
    to_world, masks = vtk.vtkMatrix4x4(), {}
    slicer.vtkMRMLTransformNode.GetMatrixTransformBetweenNodes(node.GetParentTransformNode(), None, to_world)
    for segment in segments(node):
        labels, to_node = segment.GetRepresentation("Binary labelmap"), vtk.vtkMatrix4x4()
        mask = masks[segment.GetName()] = np.zeros(MASK.shape, bool)
        if not labels.IsEmpty():
            labels.GetImageToWorldMatrix(to_node)
            values = vtk_to_numpy(labels.GetPointData().GetScalars()).reshape(labels.GetDimensions()[::-1]).T
            voxels = np.argwhere(values == segment.GetLabelValue()) + labels.GetExtent()[::2]
            placed = apply_affine(np.linalg.inv(affine) @ as_array(to_world) @ as_array(to_node), voxels)
            np.testing.assert_allclose(placed, placed.round(), atol=0.01)
            mask[tuple(placed.round().astype(int).T)] = True
    return masks


def as_labelmap(mask, affine):
    labels = slicer.vtkOrientedImageData()
    labels.SetDimensions(mask.shape)
    labels.GetPointData().SetScalars(numpy_to_vtk(mask.T.ravel().astype(np.uint8), deep=True))
    labels.SetImageToWorldMatrix(as_matrix(affine))
    return labels


def paint(scene, masks, affine):
    node = scene.AddNewNodeByClass("vtkMRMLSegmentationNode", "my strokes")
    for name, mask in masks.items():
        segment = slicer.vtkSegment()
        segment.SetName(name)
        segment.SetColor(0.2, 0.4, len(name) / 20)
        segment.AddRepresentation("Binary labelmap", as_labelmap(mask, affine))
        node.GetSegmentation().AddSegment(segment)
    return node


def move(scene, node, affine):
    transform = scene.AddNewNodeByClass("vtkMRMLLinearTransformNode")
    transform.SetMatrixTransformToParent(as_matrix(affine))
    node.SetAndObserveTransformNodeID(transform.GetID())


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.fixture(scope="module")
def strokes():
    lattice = np.zeros(MASK.shape, bool)
    lattice[::3, :, 1::3] = True
    return {name: mask & lattice for name, mask in {"background": MASK == 0, **TRUTH}.items()}


@pytest.fixture
def volume(load, tmp_path):
    return load(write_scan(tmp_path, GEOMETRIES["left-handed"]))


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_segments_land_where_the_command_line_puts_them(worker, model, load, tmp_path, geometry):
    scan = write_scan(tmp_path, GEOMETRIES[geometry])
    result = finish(actions.segment(worker, load(scan), model)).node
    expected = nibabel.load(predict(model, scan, out=tmp_path / "out")[0]).get_fdata()
    masks = shown(result, GEOMETRIES[geometry])
    assert list(masks) == ["body", "tail"]
    for value, (name, segment) in enumerate(zip(masks, segments(result), strict=True), start=1):
        assert dice(masks[name], expected == value) > 0.99
        assert dice(masks[name], TRUTH[name]) > 0.6
        assert np.multiply(segment.GetColor(), 255) == pytest.approx(class_colour(value), abs=0.1)


def test_a_second_result_only_hides_the_first_and_no_file_stays(worker, model, scene, volume):
    first = finish(actions.segment(worker, volume, model)).node
    second = finish(actions.segment(worker, volume, model, adapt=True))
    assert "dapted (auto)" in second.note
    assert first.GetName() != second.node.GetName()
    assert (first.GetDisplayVisibility(), second.node.GetDisplayVisibility()) == (0, 1)
    assert scene.GetNumberOfNodesByClass("vtkMRMLSegmentationNode") == 2
    assert second.node.GetStorageNode() is None
    assert volume.GetStorageNode().GetFileName().endswith("scan.nii.gz")
    assert list(finish(worker.ready()).iterdir()) == []


def test_a_volume_edited_in_place_is_predicted_again(worker, model, volume):
    before = finish(actions.segment(worker, volume, model)).node
    voxels = slicer.util.arrayFromVolume(volume)
    voxels[:] = np.roll(voxels, 4, axis=2)
    after = finish(actions.segment(worker, volume, model)).node
    before, after = (shown(node, GEOMETRIES["left-handed"])["body"] for node in (before, after))
    assert dice(after, np.roll(before, 4, axis=0)) > 0.85 > dice(after, before)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_strokes_complete_in_place_and_stay_as_they_were(worker, scene, load, tmp_path, strokes, geometry):
    affine = GEOMETRIES[geometry]
    painted = paint(scene, strokes, affine)
    result = finish(actions.complete(worker, load(write_scan(tmp_path, affine)), painted)).node
    masks = shown(result, affine)
    assert masks.keys() == TRUTH.keys()
    for name, mask in masks.items():
        assert mask[strokes[name]].all()
        assert not mask[strokes["background"]].any()
        assert dice(mask, TRUTH[name]) > 0.8
    assert [s.GetColor() for s in segments(result)] == [s.GetColor() for s in segments(painted)[1:]]
    np.testing.assert_equal(shown(painted, affine), strokes)
    assert painted.GetSegmentation().GetNumberOfLayers() == 3


def test_transforms_of_the_volume_and_of_the_strokes_are_followed(worker, scene, volume, strokes):
    first, second = from_matvec(TILT.T, [30, 0, -9]), from_matvec(np.eye(3), [-11.5, 4, 0])
    world = first @ GEOMETRIES["left-handed"]
    painted = paint(scene, strokes, np.linalg.inv(second) @ world)
    move(scene, volume, first)
    move(scene, painted, second)
    masks = shown(finish(actions.complete(worker, volume, painted)).node, world)
    assert masks["tail"][strokes["tail"]].all()
    assert dice(masks["tail"], TRUTH["tail"]) > 0.8


def test_a_stroke_corrects_the_model_nearby(worker, model, scene, volume):
    affine = GEOMETRIES["left-handed"]
    before = shown(finish(actions.segment(worker, volume, model)).node, affine)
    stroke = np.zeros(MASK.shape, bool)
    stroke[tuple(np.argwhere(before["body"])[-5:].T)] = True
    painted = paint(scene, {"Background": stroke}, affine)
    after = shown(finish(actions.complete(worker, volume, painted, model)).node, affine)
    assert not after["body"][stroke].any()
    assert dice(after["tail"], before["tail"]) > 0.9


def test_new_strokes_have_the_models_classes_and_must_be_painted(worker, model, volume):
    empty = finish(actions.new_strokes(worker, volume, model)).node
    assert [segment.GetName() for segment in segments(empty)] == ["background", "body", "tail"]
    with pytest.raises(JobError, match=r"^'scan strokes' has .*Paint a structure and the background"):
        finish(actions.complete(worker, volume, empty))


def test_new_strokes_complete_once_painted_with_one_class_hidden_and_one_left_out(
    worker, model, volume, strokes
):
    painted, affine = finish(actions.new_strokes(worker, volume, model)).node, GEOMETRIES["left-handed"]
    for name in ("background", "tail"):
        identifier = painted.GetSegmentation().GetSegmentIdBySegmentName(name)
        stroke = as_labelmap(strokes[name], affine)
        assert slicer.vtkSlicerSegmentationsModuleLogic.SetBinaryLabelmapToSegment(
            stroke, painted, identifier
        )
    painted.GetDisplayNode().SetSegmentVisibility(identifier, False)
    masks = shown(finish(actions.complete(worker, volume, painted)).node, affine)
    assert list(masks) == ["tail"]
    assert dice(masks["tail"], TRUTH["tail"]) > 0.8


def test_errors_name_nodes_and_leave_the_worker_warm(worker, model, scene, volume, strokes, tmp_path):
    finish(worker.ready())
    pid, painted = worker.process.pid, paint(scene, {"bodi": strokes["body"]}, GEOMETRIES["left-handed"])
    with pytest.raises(JobError, match=r"^'my strokes' has the segment 'bodi'.*body"):
        finish(actions.complete(worker, volume, painted, model))
    with pytest.raises(JobError, match="is not a model"):
        finish(actions.segment(worker, volume, tmp_path))
    assert worker.process.pid == pid
    assert list(finish(worker.ready()).iterdir()) == []


def test_closing_the_scene_during_a_request_adds_nothing(worker, model, scene, volume):
    finish(worker.ready())
    job = actions.segment(worker, volume, model)
    next(job)
    scene.Clear(False)
    with pytest.raises(JobError, match="'scan' is no longer in the scene"):
        finish(job)
    assert scene.GetNumberOfNodesByClass("vtkMRMLSegmentationNode") == 0


def test_a_saved_folder_trains_as_it_stands(worker, scene, load, tmp_path, strokes):
    folder, questions = tmp_path / "Müller's data", []
    named = dict(zip(("Background", "Körper: a=1", "no"), strokes.values(), strict=True))
    for name, affine in GEOMETRIES.items():
        nodes = load(write_scan(tmp_path, affine)), paint(scene, named, affine)
        finish(actions.save(worker, *nodes, folder, f"3: {name}", confirm=questions.append))
    assert not questions
    stored = slicerio.read_segmentation(str(folder / "strokes" / "3_ left-handed.seg.nrrd"))
    assert np.count_nonzero(stored["voxels"]) == sum(map(np.count_nonzero, strokes.values()))

    train(folder, out=tmp_path / "model", steps=2, device="cpu")
    result = finish(actions.segment(worker, nodes[0], tmp_path / "model")).node
    assert [segment.GetName() for segment in segments(result)] == ["Körper: a=1", "no"]


def test_saving_the_strokes_of_another_scan_takes_consent(worker, scene, load, volume, tmp_path, strokes):
    painted, questions = paint(scene, strokes, GEOMETRIES["left-handed"]), []
    painted.SetReferenceImageGeometryParameterFromVolumeNode(load(tmp_path / "scan.nii.gz", "other"))
    finish(actions.save(worker, volume, painted, tmp_path / "set", "a", confirm=questions.append))
    assert questions == ["'my strokes' was painted on 'other'. Save it with 'scan'?"]
    assert not (tmp_path / "set").exists()


@pytest.mark.parametrize("consents", [False, True])
def test_a_saved_case_is_replaced_only_with_consent(worker, scene, volume, tmp_path, strokes, consents):
    def save(masks):
        painted = paint(scene, masks, GEOMETRIES["left-handed"])
        finish(actions.save(worker, volume, painted, tmp_path / "set", "a", confirm=lambda _: consents))
        return (tmp_path / "set" / "strokes" / "a.seg.nrrd").read_bytes()

    assert (save(strokes) != save({**strokes, "body": TRUTH["body"]})) == consents
