import json
import shutil

import nibabel as nib
import numpy as np
import pytest

from monai_weaksup import evaluate, predict, train
from monai_weaksup.bundle import Model, run_folder
from monai_weaksup.data import load_dataset
from monai_weaksup.workflows.validation import Validation, try_case


def page_of(model):
    return (run_folder(model) / "report.html").read_text("utf-8")


def test_by_default_all_cases_are_trained_on_and_nothing_is_scored(model):
    page = page_of(model)
    assert all(f"<figcaption>{term}: ends at" in page for term in ("total", "strokes", "propagated"))
    assert "data:image/jpeg" in page
    assert "There is no score" in page
    assert len((run_folder(model) / "cases.txt").read_text().splitlines()) == 8
    assert not list(model.rglob("*.html"))


def test_agreement_is_the_share_of_painted_voxels_that_are_predicted_so(model, phantoms, tmp_path):
    dataset = load_dataset(shutil.copytree(phantoms, tmp_path / "data") / "scribbles")
    case = dataset.cases[0]
    stored = nib.load(case.annotations[0].path)
    strokes = np.roll(np.asarray(stored.dataobj), 3, axis=0)  # So that some disagree.
    nib.Nifti1Image(strokes, stored.affine).to_filename(case.annotations[0].path)
    predicted = nib.load(predict(model, case.image, out=tmp_path / "out")[0]).get_fdata()
    outcome = try_case(Model(model), case, dataset.classes, scored=True)
    expected = [np.mean(predicted[strokes == value] == value % 3) for value in (3, 1, 2)]
    assert list(outcome.agreement.values()) == pytest.approx(expected)
    assert min(expected) < 0.95
    assert Validation([outcome], dataset.classes.names, "").evaluation is None


@pytest.mark.usefixtures("small")
def test_held_out_patients_are_scored_and_not_trained_on(phantoms, tmp_path):
    root, model = shutil.copytree(phantoms, tmp_path / "data"), tmp_path / "model"
    dataset = root / "scribbles" / "dataset.yaml"
    dataset.write_text(
        dataset.read_text() + f"patients: { {n: [f'patient{n}', f'patient{n + 4}'] for n in range(4)} }"
    )
    train(dataset, out=model, steps=2, hold_out=0.35)
    scores = json.loads((run_folder(model) / "validation.json").read_text())
    first, second = scores["agreement_with_scribbles"]["cases"]
    assert int(second[-1]) - int(first[-1]) == 4
    trained = (run_folder(model) / "cases.txt").read_text()
    assert [name in trained for name in (first, second)] + [trained.count("\n")] == [False, False, 6]
    text = page_of(model).partition("<main>")[2].lower()
    assert "agreement with the scribbles" in text
    assert " dice" not in text
    assert "accuracy" not in text

    train(dataset, out=model, steps=1, overwrite=True)
    assert not (run_folder(model) / "validation.json").exists()


@pytest.mark.usefixtures("small")
def test_validation_references_get_the_scores_that_evaluate_gives(phantoms, tmp_path):
    root, model = shutil.copytree(phantoms, tmp_path / "data"), tmp_path / "model"
    for kind in ("images", "labels"):
        (root / "val" / kind).mkdir(parents=True)
        (root / kind / "patient7.nii.gz").rename(root / "val" / kind / "patient7.nii.gz")
    with (root / "dense.yaml").open("a") as file:
        file.write("validation: {images: val/images, references: val/labels}")
    train(root / "dense.yaml", out=model, steps=25)
    predict(model, root / "val" / "images", out=tmp_path / "out")
    expected = evaluate(tmp_path / "out", root / "val" / "labels").mean_dice
    scores = json.loads((run_folder(model) / "validation.json").read_text())
    assert scores["full_masks"]["mean_dice"] == pytest.approx(expected)
    assert f"validation masks: {expected:.3f}" in page_of(model)
    assert expected > 0
