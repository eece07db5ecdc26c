"""No command loses a file: not by `overwrite`, not beside another call, and not when it is killed."""

import csv
import hashlib
import itertools
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch

from monai_weaksup import InputError, check, complete, demo, export, predict, simulate
from monai_weaksup.bundle import Model
from monai_weaksup.bundle.destination import check_destination, delivering
from monai_weaksup.inference import SaveImageVolumed
from monai_weaksup.io.receipts import Output
from monai_weaksup.worker.actions import segment

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
A, B = "patient0.nii.gz", "patient1.nii.gz"


@pytest.fixture
def scans(phantoms, tmp_path):
    (tmp_path / "scans").mkdir()
    for name in (A, B):
        shutil.copy(phantoms / "images" / name, tmp_path / "scans")
    return tmp_path / "scans"


@pytest.fixture
def other_model(model, tmp_path):
    """A model that takes the body for the tail, and the tail for the body."""
    root = shutil.copytree(model, tmp_path / "other")
    weights = torch.load(root / "models" / "model.pt")
    swapped = {name: value[[0, 2, 1]] for name, value in weights.items() if name.startswith("output_block")}
    torch.save(weights | swapped, root / "models" / "model.pt")
    return root


def rows(out):
    with (out / "volumes.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def body_ml(path):
    mask = nib.load(path)
    return np.sum(mask.get_fdata() == 1) * np.prod(mask.header.get_zooms()) / 1000


def assert_rows_match_masks(out):
    for row in rows(out):
        if row["body_ml"]:
            assert float(row["body_ml"]) == pytest.approx(body_ml(out / row["file"]), rel=1e-5)


def erase_half(path):
    mask = nib.load(path)
    voxels = np.asarray(mask.dataobj).copy()
    voxels[: len(voxels) // 2] = 0
    nib.Nifti1Image(voxels, mask.affine, mask.header).to_filename(path)
    return path.read_bytes()


@pytest.fixture(params=["predict", "complete", "simulate", "export", "bundle CLI", "worker"])
def command(request, model, phantoms, tmp_path):
    """A call with `overwrite`, and the file that it writes."""
    scan, out = phantoms / "images" / A, tmp_path / "out"
    out.mkdir()
    if request.param == "export":
        return lambda: export(model, out=out / "model.zip", overwrite=True), out / "model.zip"
    return {
        "predict": lambda: predict(model, scan, out=out, overwrite=True),
        "complete": lambda: complete(scan, phantoms / "scribbles" / A, out=out / A, overwrite=True),
        "simulate": lambda: simulate(phantoms / "labels" / A, out=out, overwrite=True),
        "bundle CLI": lambda: SaveImageVolumed(out, overwrite=True)(Model(model).predict(scan)),
        "worker": lambda: list(segment(image=str(scan), model=str(model), adapt=False, out=str(out / A))),
    }[request.param], out / A


def test_overwrite_replaces_a_commands_own_output_and_nothing_else(command):
    call, path = command
    path.write_text("somebody's")
    with pytest.raises(InputError, match="no record of writing it"):
        call()
    assert [file.read_text() for file in path.parent.iterdir()] == ["somebody's"]
    path.unlink()
    call()
    os.utime(path, (0, 0))
    call()
    assert path.stat().st_mtime > 0
    path.write_text("edited")
    with suppress(InputError):
        call()
    assert path.read_text() == "edited"


def test_simulated_strokes_are_not_predicted_over(model, phantoms, scans, tmp_path):
    simulate(phantoms / "labels" / B, out=tmp_path / "strokes")
    with pytest.raises(InputError, match="an output of simulate"):
        predict(model, scans, out=tmp_path / "strokes", overwrite=True)
    assert not (tmp_path / "strokes" / A).exists()


def test_the_demo_leaves_somebodys_model_alone(model, tmp_path):
    shutil.copytree(model, tmp_path / "model")
    with pytest.raises(InputError, match="is not the demo's"):
        demo(out=tmp_path, overwrite=True)


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("how", ["by hand", "by complete", "without receipts"])
def test_a_correction_is_kept_and_measured_and_the_rest_is_predicted(
    model, phantoms, scans, tmp_path, how, overwrite
):
    (mask,) = predict(model, scans / A, out=tmp_path / "out")
    if how == "by complete":
        complete(scans / A, phantoms / "scribbles" / A, out=mask, overwrite=True)
        assert_rows_match_masks(mask.parent)
    else:
        erase_half(mask)
    if how == "without receipts":
        shutil.rmtree(mask.with_name(".receipts"))
    corrected = mask.read_bytes()
    with pytest.warns(UserWarning, match="patient0: .* was changed after it was predicted"):
        predict(model, scans, out=mask.parent, overwrite=overwrite)
    assert mask.read_bytes() == corrected
    assert [bool(row["body_ml"]) for row in rows(mask.parent)] == [True, True]
    assert_rows_match_masks(mask.parent)


def test_predictions_that_were_copied_without_receipts_are_replaced_on_request(
    model, other_model, scans, tmp_path
):
    out = tmp_path / "out"
    first, second = predict(model, scans, out=out)
    corrected, before = erase_half(second), body_ml(first)
    predict(model, scans, out=out)
    shutil.rmtree(out / ".receipts")
    with pytest.raises(InputError, match="pass --overwrite"):
        predict(other_model, scans, out=out)
    predict(other_model, scans, out=out, overwrite=True)
    assert body_ml(first) != before
    assert second.read_bytes() == corrected
    assert_rows_match_masks(out)


@pytest.mark.parametrize("change", [erase_half, Path.unlink])
def test_a_row_is_flagged_if_its_mask_changed_and_its_scan_is_not_in_the_call(model, scans, tmp_path, change):
    out = tmp_path / "out"
    change(predict(model, scans, out=out)[0])
    predict(model, scans / B, out=out)
    assert ["since it was measured" in row["flags"] for row in rows(out)] == [True, False]
    predict(model, scans, out=out)
    assert not any("since it was measured" in row["flags"] for row in rows(out))
    assert_rows_match_masks(out)


def test_complete_leaves_the_prediction_of_another_scan(model, phantoms, scans, tmp_path):
    (mask,) = predict(model, scans / B, out=tmp_path / "out")
    with pytest.raises(InputError, match="is the prediction of patient1"):
        complete(scans / A, phantoms / "scribbles" / A, out=mask, overwrite=True)


def test_the_bundle_cli_keeps_models_apart_and_leaves_no_stale_probabilities(
    model, other_model, scans, tmp_path
):
    out = tmp_path / "out"
    SaveImageVolumed(out, bundle_root=model)(Model(model, probabilities=True).predict(scans / A))
    with pytest.raises(InputError, match="a folder is for one model"):
        SaveImageVolumed(out, bundle_root=other_model)(Model(other_model).predict(scans / B))
    with pytest.raises(InputError, match="a folder is for one model"):
        predict(other_model, scans / B, out=out)
    SaveImageVolumed(out, overwrite=True, bundle_root=other_model)(Model(other_model).predict(scans / A))
    assert list(out.rglob("*.nii.gz")) == [out / A]


def test_a_lone_refused_scan_has_a_row_until_it_is_mended(model, scans, tmp_path):
    whole, out = (scans / A).read_bytes(), tmp_path / "out"
    (scans / A).write_bytes(whole[:2000])
    with pytest.raises(InputError):
        predict(model, scans / A, out=out)
    predict(model, scans / B, out=out)
    assert "truncated" in rows(out)[0]["flags"]
    assert "1 scan not predicted" in (out / "report.html").read_text("utf-8")
    (scans / A).write_bytes(whole)
    predict(model, scans / A, out=out)
    assert [row["file"] for row in rows(out)] == [A, B]
    assert "truncated" not in (out / "report.html").read_text("utf-8")


def test_a_folder_is_for_one_model(model, other_model, scans, tmp_path):
    predict(model, scans / A, out=tmp_path / "out")
    with pytest.raises(InputError, match="a folder is for one model"):
        predict(other_model, scans / B, out=tmp_path / "out")
    with pytest.warns(UserWarning, match="also holds another model's"):
        predict(other_model, scans / B, out=tmp_path / "out", overwrite=True)
    assert ["earlier model" in row["flags"] for row in rows(tmp_path / "out")] == [True, False]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("rival", ["same", "other model", "other scan"])
def test_a_call_leaves_what_another_wrote_meanwhile(
    model, other_model, scans, tmp_path, monkeypatch, rival, overwrite
):
    out, original, theirs = tmp_path / "out", Model.predict, []
    their_scan = shutil.copy(scans / B, tmp_path / A) if rival == "other scan" else scans / A

    def overtaken(self, scan):
        monkeypatch.setattr(Model, "predict", original)
        (mask,) = predict(other_model if rival == "other model" else model, their_scan, out=out)
        theirs.append(mask.read_bytes())
        return original(self, scan)

    monkeypatch.setattr(Model, "predict", overtaken)
    if rival == "same":
        predict(model, scans, out=out, overwrite=overwrite)
    else:
        with pytest.raises(InputError, match=r"Another call|written by something else"):
            predict(model, scans, out=out, overwrite=overwrite)
    assert [(out / A).read_bytes()] == theirs
    assert (out / B).exists() == (rival != "other model")
    assert_rows_match_masks(out)


def test_at_no_moment_does_a_folder_mix_models_or_contradict_its_table(
    model, other_model, scans, tmp_path, monkeypatch
):
    out, original, moments = tmp_path / "out", Path.replace, []
    before = {path.name: body_ml(path) for path in predict(model, scans, out=out)}
    numbers = itertools.count()

    def replace_and_copy(self, target):  # A copy is what a kill at this moment would leave.
        moved = original(self, target)
        moments.append(shutil.copytree(out, tmp_path / f"killed{next(numbers)}"))
        return moved

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_and_copy)
        predict(other_model, scans, out=out, overwrite=True)
    assert all(body_ml(out / name) != before[name] for name in before)
    for left in moments:
        assert_rows_match_masks(left)
        assert len({body_ml(mask) == before[mask.name] for mask in left.glob("*.nii.gz")}) <= 1
    for left in moments[::5]:
        predict(other_model, scans, out=left, overwrite=True)
        assert rows(left) == rows(out)


def test_a_model_that_is_replaced_while_it_loads_is_refused(model, other_model, scans, tmp_path, monkeypatch):
    original = Model.__init__

    def load(self, *arguments, **options):
        shutil.copy(model / "models" / "model.pt", other_model / "models")
        original(self, *arguments, **options)

    monkeypatch.setattr(Model, "__init__", load)
    with pytest.raises(InputError, match="being replaced"):
        predict(other_model, scans, out=tmp_path / "out")


def test_a_receipt_of_the_first_release_is_honoured(tmp_path):
    (tmp_path / "a.nii").write_text("mask")
    (tmp_path / ".receipts").mkdir()
    name = hashlib.sha256(b"('0.1.0', (('a.nii',),))").hexdigest()[:24]
    receipt = {"origin": "x", "content": hashlib.sha256(b"mask").hexdigest()[:24], "reported": True}
    (tmp_path / ".receipts" / f"{name}.json").write_text(json.dumps(receipt))
    Output(tmp_path / "a.nii", "predict").require_replaceable(overwrite=True)


def test_a_draft_with_open_questions_is_replaced_until_somebody_answers_them(phantoms, tmp_path):
    for kind in ("images", "labels"):
        shutil.copytree(phantoms / kind, tmp_path / "data" / kind)
    for _ in range(2):
        with pytest.raises(InputError, match="is drafted"):
            check(tmp_path / "data", out=tmp_path / "out", overwrite=True)
    (tmp_path / "out" / "dataset.yaml").write_text("answered")
    with pytest.raises(InputError, match="has been changed"):
        check(tmp_path / "data", out=tmp_path / "out", overwrite=True)


def test_a_bundle_has_one_writer_and_stays_once_it_is_edited(model, tmp_path):
    out = tmp_path / "new"
    with delivering(out, False, source=model):
        with pytest.raises(InputError, match="is writing to"), delivering(out, True, source=model):
            pass
        shutil.copytree(model, out)
    check_destination(out, overwrite=True)
    (out / "docs" / "README.md").write_text("My notes")
    with pytest.raises(InputError, match=r"README\.md has been changed"):
        check_destination(out, overwrite=True)
