import csv
import shutil

import pytest
import torch

from monai_weaksup import InputError, predict
from monai_weaksup.bundle import Model


@pytest.fixture
def scans(phantoms, tmp_path):
    (tmp_path / "scans").mkdir()
    for index, name in enumerate("abc"):
        shutil.copy(phantoms / "images" / f"patient{index}.nii.gz", tmp_path / "scans" / f"{name}.nii.gz")
    return tmp_path / "scans"


@pytest.fixture
def predicted(monkeypatch):
    """The first letter of each scan that goes through the network."""
    names, original = [], Model.predict
    monkeypatch.setattr(
        Model, "predict", lambda self, scan: names.append(scan.name[0]) or original(self, scan)
    )
    return names


def cases(out):
    with (out / "volumes.csv").open(encoding="utf-8", newline="") as stream:
        return sorted(row["case"] for row in csv.DictReader(stream) if row["file"])


def test_a_rerun_predicts_only_what_failed_or_was_deleted(model, scans, tmp_path, predicted):
    out, whole = tmp_path / "out", (scans / "b.nii.gz").read_bytes()
    (scans / "b.nii.gz").write_bytes(whole[:2000])
    with pytest.raises(InputError, match="other 2 of 3"):
        predict(model, scans, out=out)
    (scans / "b.nii.gz").write_bytes(whole)
    (out / "c.nii.gz").unlink()
    assert predict(model, scans, out=out) == [out / f"{name}.nii.gz" for name in "abc"]
    predict(shutil.copytree(model, tmp_path / "moved"), scans, out=out)
    assert "".join(predicted) == "abc" + "bc"
    assert cases(out) == list("abc")


def test_a_rerun_completes_the_report_and_the_probabilities_and_keeps_the_labels(model, scans, tmp_path):
    written = predict(model, scans, out=tmp_path / "out")
    dates = [path.stat().st_mtime_ns for path in written]
    (tmp_path / "out" / "volumes.csv").unlink()
    predict(model, scans, out=tmp_path / "out")
    assert cases(tmp_path / "out") == list("abc")
    predict(model, scans, out=tmp_path / "out", probabilities=True)
    assert len(list((tmp_path / "out" / "probabilities").iterdir())) == 3
    assert [path.stat().st_mtime_ns for path in written] == dates


@pytest.mark.parametrize("changed", ["scan", "weights", "method"])
def test_an_output_of_another_origin_is_never_taken_as_done(model, scans, tmp_path, changed):
    model = shutil.copytree(model, tmp_path / "model")
    predict(model, scans / "a.nii.gz", out=tmp_path / "out")
    if changed == "scan":
        shutil.copy2(scans / "b.nii.gz", scans / "a.nii.gz")
    if changed == "weights":
        path = model / "models" / "model.pt"
        torch.save({name: 2 * tensor for name, tensor in torch.load(path).items()}, path)
    with pytest.raises(InputError, match=r"a\.nii\.gz already exists"):
        predict(model, scans, out=tmp_path / "out", method="norm" if changed == "method" else None)
    assert cases(tmp_path / "out") == ["a"]


def test_a_scan_too_large_for_the_memory_does_not_stop_the_others(model, scans, tmp_path, monkeypatch):
    original = Model.predict

    def exhaust(self, scan):
        return torch.empty(2**60, dtype=torch.uint8) if scan.name[0] == "a" else original(self, scan)

    monkeypatch.setattr(Model, "predict", exhaust)
    with pytest.raises(InputError, match=r"a\.nii\.gz could not be predicted. There is not enough memory"):
        predict(model, scans, out=tmp_path / "out")
    assert cases(tmp_path / "out") == ["b", "c"]
