import html
import re
import shutil

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec

from monai_weaksup import InputError, check, train
from monai_weaksup.data import load_dataset
from monai_weaksup.data.audit.dataset import audit_dataset
from monai_weaksup.io import Grid, Volume, write_boxes, write_volume
from monai_weaksup.workflows.check import plan_despite_errors
from plans import plan_with


def audit_of(path, **options):
    dataset, errors = load_dataset(path), []
    plan = plan_despite_errors(dataset, errors)
    return audit_dataset(dataset, plan, errors=errors, **options)


@pytest.fixture
def data(phantoms, tmp_path):
    return shutil.copytree(phantoms, tmp_path / "data")


def change(path, values=lambda array: array, affine=lambda matrix: matrix):
    stored = nib.load(path)
    nib.Nifti1Image(np.float32(values(stored.get_fdata())), affine(stored.affine)).to_filename(path)


def found(dataset, level):
    findings = audit_of(dataset).at(level)
    return {finding.cases: finding.message for finding in findings}


def damage(data):
    scan = data / "images" / "patient0.nii.gz"
    scan.write_bytes(scan.read_bytes()[:3000])
    change(data / "labels" / "patient0.nii.gz", lambda labels: labels * 7)
    change(data / "images" / "patient2.nii.gz", lambda image: np.where(image == image.max(), np.nan, image))
    change(
        data / "labels" / "patient4.nii.gz",
        affine=lambda affine: affine + from_matvec(np.zeros((3, 3)), [9, 0, 0]),
    )
    change(data / "labels" / "patient5.nii.gz", lambda labels: labels / 3)
    shutil.copy(data / "labels" / "patient5.nii.gz", data / "labels" / "patient5_again.nii.gz")
    shutil.copy(data / "labels" / "patient1.nii.gz", data / "labels" / "nobody.nii.gz")
    return [
        "nobody.nii.gz pairs with no image",
        "patient0.nii.gz is truncated",
        "patient0.nii.gz has the unknown label values 7, 14",
        "patient2.nii.gz has NaN",
        "patient4.nii.gz has the shape of",
        "patient5.nii.gz is not a label map",
        "patient5_again.nii.gz is not a label map",
    ]


def test_a_sound_data_set_gets_a_self_contained_page_with_its_true_shares(phantoms, tmp_path):
    result = check(phantoms / "scribbles" / "dataset.yaml", out=tmp_path, device="cpu")
    assert result.audit.at("error") == result.audit.at("warning") == []
    page = result.report.read_text("utf-8")
    assert page.count("data:image/jpeg") == 3 * 8
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    strokes = nib.load(phantoms / "scribbles" / "patient3.nii.gz").get_fdata()
    card = page.partition('id="case-patient3"')[2].partition("</article>")[0]
    assert re.findall(r"<td>([\d.]+)%", card) == [f"{100 * np.mean(strokes == v):.3g}" for v in (3, 1, 2)]


def test_all_errors_are_listed_at_once_beside_the_plan_of_the_other_cases(data, tmp_path):
    expected = damage(data)
    result = check(data / "dense.yaml", out=tmp_path / "out")
    errors = [str(error) for error in result.audit.at("error")]
    assert len(errors) == len(expected)
    assert all(any(words in error for error in errors) for words in expected)
    assert all(error in html.unescape(result.report.read_text("utf-8")) for error in errors)
    assert result.audit.plan.preprocessing.spacing == [1, 1, 1]


def test_training_lists_all_errors_however_short_its_budget(data, tmp_path):
    expected = damage(data)
    with pytest.raises(InputError, match="7 errors") as raised:
        train(data / "dense.yaml", out=tmp_path / "model", minutes=1e-6)
    assert all(words in str(raised.value) for words in expected)
    assert (tmp_path / "model.run" / "check.html").exists()


def test_cases_that_there_is_no_time_for_are_counted(phantoms):
    audit = audit_of(phantoms / "dense.yaml", seconds=0)
    assert "8 of 8 cases were not checked" in audit.at("note")[0].message


def test_likely_mistakes_are_warnings_on_their_own_cases(data):
    for kind in ("images", "scribbles"):
        change(data / kind / "patient0.nii.gz", affine=lambda affine: affine @ np.diag([3, 3, 3, 1]))
    change(data / "scribbles" / "patient2.nii.gz", lambda strokes: 0 * strokes)
    for kind in ("images", "scribbles"):
        shutil.copy(data / kind / "patient3.nii.gz", data / kind / "patient4.nii.gz")
    change(data / "scribbles" / "patient1.nii.gz", lambda strokes: strokes * (strokes == 3))
    change(data / "scribbles" / "patient5.nii.gz", lambda strokes: np.choose(np.int8(strokes), [0, 2, 1, 3]))
    change(data / "images" / "patient6.nii.gz", lambda image: 1000 * image)
    warnings, notes = (found(data / "scribbles" / "dataset.yaml", level) for level in ("warning", "note"))
    assert warnings.keys() == {("patient0",), ("patient2",), ("patient4",), ("patient5",)}
    assert "3x3x3 mm, against a median of 1x1x1 mm" in warnings["patient0",]
    assert "is empty" in warnings["patient2",]
    assert "copy of that of patient3" in warnings["patient4",]
    assert "of the right class?" in warnings["patient5",]
    assert "marked as 'body', 'tail'" in notes["patient1",]
    assert "a far wider range" in notes["patient6",]


def test_strokes_that_are_declared_full_masks_are_noticed(data):
    for path in (data / "scribbles").glob("*.nii.gz"):
        change(path, lambda strokes: strokes % 3)
    (data / "dense.yaml").write_text((data / "dense.yaml").read_text().replace("labels", "scribbles"))
    ((cases, message),) = found(data / "dense.yaml", "warning").items()
    assert len(cases) == 8
    assert "looks like strokes" in message


def test_seeds_need_a_prior_or_background_and_must_fit_the_prior(make_dataset):
    seeds = np.full((12, 12, 12), -1)
    seeds[4:8, 4:8, 6] = 1
    pairs = [(np.random.default_rng(0).random(seeds.shape), seeds)]
    assert "No annotation marks 'background'" in found(make_dataset(pairs), "error")[()]
    assert found(make_dataset(pairs, extra="priors: {a: {volume_ml: [0.05, 0.1]}}"), "error") == {}
    too_small = make_dataset(pairs, extra="priors: {a: {volume_ml: [0.005, 0.01]}}")
    assert "0.016 mL are painted" in found(too_small, "error")["c0",]


def test_a_full_mask_outside_its_prior_is_a_warning(make_dataset):
    mask = np.pad(np.ones((4, 4, 4)), 2)
    dataset = make_dataset([(mask, mask)], extra="priors: {a: {volume_ml: [0.1, 0.2]}}")
    assert "has 0.064 mL of 'a'" in found(dataset, "warning")["c0",]


def test_a_point_that_resampling_loses_is_reported(make_dataset):
    strokes = np.full((8, 8, 8), -1)
    strokes[0, :2, :2], strokes[1, 0, 0], strokes[7] = 1, 2, 0
    dataset = load_dataset(make_dataset([(strokes, strokes)], classes="{background: 0, a: 1, b: 2}"))
    audit = audit_dataset(dataset, plan_with(spacing=(2, 2, 2)))
    assert audit.cases[0].facts.overruled.tolist() == [0, 0, 1]
    assert [str(each) for each in audit.at("warning")] == ["c0: Resampling loses 1 of the marks of 'b'."]


def test_files_that_disagree_are_reported_and_boxes_are_counted(make_dataset, tmp_path):
    strokes = np.full((8, 8, 8), -1)
    strokes[4, 2:6, 4], strokes[0] = 1, 0
    dataset = make_dataset([(strokes, strokes)])
    strokes[4, 2:5, 4] = 0
    write_volume(tmp_path / "strokes" / "c0_later.nii", Volume(strokes, np.eye(4)))
    write_boxes(
        tmp_path / "strokes" / "c0.mrk.json", [("a", Grid((4, 4, 4), from_matvec(np.eye(3), [2, 2, 2])))]
    )
    result = check(dataset, out=tmp_path)
    assert [w.message for w in result.audit.at("warning")] == [
        "The case's other files override 3 voxels of c0.nii."
    ]
    assert "(1 boxed)" in result.report.read_text("utf-8")


@pytest.mark.parametrize(
    ("scan", "name", "words"), [(9, "patient1_later", "same patient"), (1, "other", "its copy")]
)
def test_validation_may_share_neither_a_patient_nor_a_scan_with_training(data, scan, name, words):
    for kind in ("images", "labels"):
        (data / "val" / kind).mkdir(parents=True)
        shutil.copy(data / kind / "patient1.nii.gz", data / "val" / kind / f"{name}.nii.gz")
    change(data / "val" / "images" / f"{name}.nii.gz", lambda image: image * scan)
    with (data / "dense.yaml").open("a") as file:
        file.write("validation: {images: val/images, references: val/labels}")
    (message,) = found(data / "dense.yaml", "error").values()
    assert words in message


def test_names_stay_text_and_only_the_same_data_sets_page_is_renewed(make_dataset, phantoms, tmp_path):
    mask = np.pad(np.ones((4, 4, 4)), 2)
    dataset = make_dataset([(mask, mask)], classes="{background: 0, '<script>{{7*7}}': 1}")
    for _ in range(2):
        page = check(dataset, out=tmp_path).report.read_text("utf-8")
    assert "&lt;script&gt;{{7*7}}" in page
    assert "<script" not in page
    with pytest.raises(InputError, match=r"check\.html already exists"):
        check(phantoms / "dense.yaml", out=tmp_path)


@pytest.mark.real_data
def test_scribbles_that_people_drew_raise_no_alarm(shared_data):
    audit = audit_of(shared_data / "acdc" / "scribbles.yaml")
    assert audit.summary == "0 errors and 0 warnings in 120 training and 0 validation cases."
