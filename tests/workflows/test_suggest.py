import json
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from typer.testing import CliRunner

from monai_weaksup import InputError, suggest
from monai_weaksup.cli.commands import app
from monai_weaksup.data import load_dataset
from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.synthetic.phantom import make_phantom
from monai_weaksup.inference.doubt import find_spots, measure_doubt
from monai_weaksup.inference.scan_selection import Likeness, choose_typical
from monai_weaksup.io import Volume, read_grid, write_points, write_volume


@given(st.lists(st.integers(0, 50), min_size=5, max_size=10), st.integers(1, 3), st.integers(0, 2))
def test_no_swap_brings_the_choice_closer_to_all_scans(places, count, done):
    places, annotated = np.array(places, float), list(range(done))
    names = list(map(str, range(len(places))))
    chosen = choose_typical(abs(places[:, None] - places), count, patients=names, annotated=annotated).keys()
    free = set(range(done, len(places)))
    assert len(chosen & free) == count

    def distance(scans):
        return stats.energy_distance(places, places[[*annotated, *scans]])

    assert all(distance(chosen) <= distance(chosen - {a} | {b}) + 1e-6 for a in chosen for b in free - chosen)


@given(st.text("abc", min_size=4, max_size=10), st.integers(1, 3))
def test_no_patient_comes_again_while_another_waits(patients, count):
    places = np.random.default_rng(len(patients)).random(len(patients))
    chosen = choose_typical(abs(places[:, None] - places), count, patients=patients, annotated=[0])
    assert len({patients[i] for i in [0, *chosen]}) == min(count + 1, len(set(patients)))


def test_the_order_of_a_files_axes_makes_no_difference():
    scan = make_phantom(0)[0]
    turned = Volume(scan.data.transpose(0, 2, 1, 3).copy(), scan.affine[:, [1, 0, 2, 3]])
    np.testing.assert_allclose(
        np.concatenate(Likeness.of(scan)), np.concatenate(Likeness.of(turned)), atol=0.05
    )


@pytest.fixture
def two_scanners(tmp_path):
    for number in range(8):
        scan = make_phantom(number)[0]
        contrast = scan.data if number < 4 else scan.data.max() - scan.data
        write_volume(tmp_path / "images" / f"{'ab'[number // 4]}{number}.nii", Volume(contrast, scan.affine))
    return tmp_path


def test_each_scanner_gets_a_turn_and_annotated_ones_have_had_theirs(two_scanners):
    first = suggest(two_scanners / "images", count=2)
    assert sorted((each.case[0], each.stands_for) for each in first) == [("a", 4), ("b", 4)]
    write_volume(two_scanners / "masks" / "a1.nii", make_phantom(1)[1])
    (two_scanners / "dataset.yaml").write_text(
        "images: images\nannotations: masks\nclasses: {body: 1, tail: 2}\nunlabelled: none"
    )
    assert suggest(two_scanners, count=1)[0].case[0] == "b"
    assert len(suggest(two_scanners / "dataset.yaml", count=99)) == 7


def test_doubt_is_the_expected_dice_loss_and_spots_lie_in_its_thick_parts():
    p = np.zeros((20, 20, 12), np.float32)
    p[2:8, 2:8], p[12:17, 12:17, 5:7], p[10, :, 5], p[1, 1, 10] = 1, 0.4, 0.45, 0.3
    probabilities = Volume(np.stack([1 - p, p]), np.diag([2.0, 2, 2, 1]))
    doubt, predicted = measure_doubt(probabilities), p > 0.5
    assert doubt.sum() == pytest.approx(1 - 2 * p[predicted].sum() / (p.sum() + predicted.sum()), rel=1e-4)
    first, second = find_spots(doubt, probabilities, ["background", "a"], 5)
    assert (first.axis, first.slice, second.slice, first.classes) == (2, 5, 10, ("background", "a"))
    assert p[tuple(int(mm / 2) for mm in first.position)] == np.float32(0.4)
    assert not measure_doubt(probabilities, painted=(p > 0) & (p < 1)).any()


def test_a_model_asks_for_the_spoilt_scan_and_then_for_another_patient(threshold_model, make_balls, tmp_path):
    for name, noise in (("patient1_clean", 0.05), ("patient2_noisy", 0.5), ("patient2_rough", 0.3)):
        write_volume(tmp_path / f"{name}.nii", make_balls(0, noise)[0])
    names = [each.case for each in suggest(tmp_path, model=threshold_model)]
    assert [name.partition("_")[0] for name in names] == ["patient2", "patient1", "patient2"]


def test_the_command_writes_markups_away_from_strokes_and_keeps_them(model, phantoms, tmp_path):
    path = phantoms / "scribbles" / "dataset.yaml"
    command = ["suggest", str(path), "--model", str(model), "--count", "1", "--out", str(tmp_path), "--json"]
    (answer,) = json.loads(CliRunner().invoke(app, command).stdout)
    dataset = load_dataset(path)
    case = next(case for case in dataset.cases if case.name == answer["case"])
    grid, (markup,) = read_grid(case.image), json.loads(next(tmp_path.glob("*.json")).read_text())["markups"]
    assert len(answer["spots"]) == 3
    for spot, point in zip(answer["spots"], markup["controlPoints"], strict=True):
        voxel = np.linalg.solve(grid.affine, [*np.multiply(point["position"], [-1, -1, 1]), 1])[:3].round()
        assert voxel[spot["axis"]] == spot["slice"]
        assert read_annotation(case, dataset.classes, grid)[tuple(voxel.astype(int))] == -1
    assert "already exists" in str(CliRunner().invoke(app, command).exception)


def test_slicer_reads_the_points_where_they_belong(tmp_path):
    pytest.importorskip("slicer_core")
    import slicer

    write_points(tmp_path / "a.mrk.json", "Paint here", {"1: Hüfte?": (1.5, -2, 3), "2": (4, 5, 6)})
    scene, logic = slicer.vtkMRMLScene(), slicer.vtkSlicerMarkupsLogic()
    logic.SetMRMLScene(scene)
    node = scene.GetNodeByID(logic.LoadMarkups(str(tmp_path / "a.mrk.json")))
    read = {node.GetNthControlPointLabel(i): node.GetNthControlPointPosition(i) for i in range(2)}
    assert read == {"1: Hüfte?": (1.5, -2, 3), "2": (4, 5, 6)}
    assert node.GetNumberOfDefinedControlPoints() == 2


def test_mistakes_are_refused(model, phantoms, tmp_path):
    shutil.copy(phantoms / "images" / "patient0.nii.gz", tmp_path)
    write_volume(
        tmp_path / "two.nii", Volume(np.random.default_rng(0).random((2, 8, 8, 8), np.float32), np.eye(4))
    )
    for inputs, options, message in (
        (phantoms / "images", {"count": 0}, "at least 1"),
        (phantoms / "images", {"out": tmp_path}, "needs --model"),
        ([phantoms / "dense.yaml", phantoms / "images"], {}, "either one dataset file"),
        (phantoms / "scribbles", {}, "No scan is left"),
        (phantoms / "dense.yaml", {"model": model}, "No scan is left"),
        (tmp_path, {}, "number of image channels"),
    ):
        with pytest.raises(InputError, match=message):
            suggest(inputs, **options)


def test_a_faint_haze_in_a_scan_without_the_structure_is_little_doubt():
    p = np.full((10, 10, 10), 0.02, np.float32)
    assert measure_doubt(Volume(np.stack([1 - p, p]), np.eye(4))).sum() == pytest.approx(0.02, rel=1e-3)


@pytest.mark.parametrize("has_model", [False, True])
def test_an_unreadable_scan_is_left_out_unless_it_is_the_only_one(model, tmp_path, has_model):
    options = {"model": model} if has_model else {}
    (tmp_path / "broken.nii").write_bytes(b"x" * 500)
    with pytest.raises(InputError, match=r"broken\.nii"):
        suggest(tmp_path, **options)
    write_volume(tmp_path / "good.nii", make_phantom(0)[0])
    with pytest.warns(UserWarning, match=r"Left out: .*broken\.nii"):
        assert [each.case for each in suggest(tmp_path, **options)] == ["good"]
