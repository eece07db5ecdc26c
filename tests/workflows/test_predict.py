import csv
import html
import shutil

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from nibabel.processing import resample_to_output

from monai_weaksup import InputError, evaluate, predict, train
from monai_weaksup.bundle import Model
from monai_weaksup.bundle.files import write_plan
from plans import plan_with


def rows(folder):
    with (folder / "volumes.csv").open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


def test_a_prediction_has_its_scans_name_and_grid_however_that_is_stored(model, phantoms, tmp_path):
    scan = nib.load(phantoms / "images" / "patient0.nii.gz")
    (tmp_path / "in").mkdir()
    stored = {
        "plain.nii": scan,
        "turned.nii.gz": scan.as_reoriented(np.array([[2, -1], [0, 1], [1, 1]])),
        "finer.nii": resample_to_output(
            scan, np.array(scan.header.get_zooms()) * [0.6, 0.7, 0.8], order=1, mode="nearest"
        ),
    }
    for name, image in stored.items():
        image.to_filename(tmp_path / "in" / name)
    predict(model, tmp_path / "in", out=tmp_path / "out", probabilities=True)
    outputs = {name: nib.load(tmp_path / "out" / name) for name in stored}
    for name, output in outputs.items():
        assert output.shape == stored[name].shape
        np.testing.assert_allclose(output.affine, stored[name].affine, atol=1e-5)
        probabilities = nib.load(tmp_path / "out" / "probabilities" / name).get_fdata()
        np.testing.assert_array_equal(probabilities.argmax(-1), output.get_fdata())
    plain, turned = (
        nib.as_closest_canonical(outputs[name]).get_fdata() for name in ("plain.nii", "turned.nii.gz")
    )
    np.testing.assert_array_equal(plain, turned)
    assert evaluate(tmp_path / "out" / "finer.nii", tmp_path / "out" / "plain.nii").mean_dice > 0.9


def test_a_scan_is_never_replaced_by_its_prediction(model, phantoms, tmp_path):
    scan = shutil.copy(phantoms / "images" / "patient0.nii.gz", tmp_path)
    with pytest.raises(InputError, match="its own prediction"):
        predict(model, scan, out=tmp_path, overwrite=True)


def test_a_truncated_scan_is_named_and_does_not_stop_the_others(model, phantoms, tmp_path):
    good = phantoms / "images" / "patient0.nii.gz"
    (tmp_path / "cut.nii.gz").write_bytes(good.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"cut\.nii\.gz is truncated"):
        predict(model, [tmp_path / "cut.nii.gz", good], out=tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").glob("*.nii.gz")] == [good.name]
    cut, whole = rows(tmp_path / "out")
    assert (cut["case"], cut["file"], cut["body_ml"], whole["file"]) == ("cut", "", "", good.name)
    assert "cut.nii.gz is truncated" in cut["flags"]
    assert "cut.nii.gz is truncated" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_further_scans_add_to_the_table_and_the_page(model, phantoms, tmp_path):
    scan = nib.load(phantoms / "images" / "patient0.nii.gz")
    nib.Nifti1Image(scan.dataobj, scan.affine @ np.diag([1.2, 1, -0.9, 1])).to_filename(tmp_path / "=<b>.nii")
    out = tmp_path / "out"
    predict(model, [tmp_path / "=<b>.nii", phantoms / "images" / "patient1.nii.gz"], out=out)
    predict(model, phantoms / "images" / "patient2.nii.gz", out=out)
    predict(model, phantoms / "images" / "patient1.nii.gz", out=out, overwrite=True)
    assert [row["case"] for row in rows(out)] == ["'=<b>", "patient1", "patient2"]
    for row in rows(out):
        saved = nib.load(out / row["file"].lstrip("'"))
        for value, column in ((1, "body_ml"), (2, "tail_ml")):
            expected = np.sum(saved.get_fdata() == value) * np.prod(saved.header.get_zooms()) / 1000
            assert float(row[column]) == pytest.approx(expected, abs=1e-5)
    page = (out / "report.html").read_text("utf-8")
    assert page.count("data:image/jpeg") == 3
    assert "=&lt;b&gt;" in page
    assert "=<b>" not in page
    assert list(evaluate(out, phantoms / "labels", missing_as_empty=False).cases) == ["patient1", "patient2"]


def test_calls_that_overlap_in_time_keep_each_others_rows(model, phantoms, tmp_path):
    first, second, third, *_ = sorted((phantoms / "images").iterdir())

    def meanwhile(stage, done, total):
        if done == 1:
            predict(model, third, out=tmp_path)

    predict(model, [first, second], out=tmp_path, progress=meanwhile)
    assert sorted(row["file"] for row in rows(tmp_path)) == [first.name, second.name, third.name]
    assert (tmp_path / "report.html").read_text("utf-8").count("data:image/jpeg") == 3


@pytest.mark.parametrize("name", ["volumes.csv", "report.html"])
def test_somebody_elses_table_or_page_stops_the_call_before_it_writes(model, phantoms, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} already exists"):
        predict(model, phantoms / "images", out=tmp_path, overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_volume_outside_its_prior_is_flagged_everywhere(model, phantoms, tmp_path):
    bundle = shutil.copytree(model, tmp_path / "model")
    write_plan(bundle, plan_with(Model(model).plan, volume_priors={"body": [5, 6], "tail": [0, 9]}))
    with pytest.warns(UserWarning, match=r"patient0: ('body' has .* mL, below its prior of 5 to 6 mL\.)$"):
        predict(bundle, phantoms / "images" / "patient0.nii.gz", out=tmp_path / "out")
    (row,) = rows(tmp_path / "out")
    assert row["flags"] == f"'body' has {float(row['body_ml']):g} mL, below its prior of 5 to 6 mL."
    assert row["flags"] in html.unescape((tmp_path / "out" / "report.html").read_text("utf-8"))


def test_what_adaptation_did_is_shown_per_case(model, phantoms, tmp_path):
    scan = phantoms / "images" / "patient0.nii.gz"
    predict(model, scan, out=tmp_path, adapt=True)
    sentence = str(Model(model, method="auto").predict(scan)["adaptation"])
    assert rows(tmp_path)[0]["adaptation"] == sentence
    assert sentence in html.unescape((tmp_path / "report.html").read_text("utf-8"))


def test_a_slicer_segmentation_has_the_classes_names_and_niftis_voxels(model, phantoms, tmp_path):
    scan = phantoms / "images" / "patient0.nii.gz"
    (plain,) = predict(model, scan, out=tmp_path / "plain")
    (named,) = predict(model, scan, out=tmp_path / "named", format="seg.nrrd", probabilities=True)
    stored = sitk.ReadImage(named)
    assert [stored.GetMetaData(f"Segment{index}_Name") for index in range(2)] == ["body", "tail"]
    np.testing.assert_array_equal(sitk.GetArrayFromImage(stored).T, nib.load(plain).get_fdata())
    assert named.name == "patient0.seg.nrrd"
    assert evaluate(tmp_path / "named", tmp_path / "plain").mean_dice == 1


@pytest.mark.parametrize(("format", "message"), [("dicom-seg", "is not DICOM"), ("png", "must be one of")])
def test_an_impossible_format_is_refused_before_anything_is_written(
    model, phantoms, tmp_path, format, message
):
    with pytest.raises(InputError, match=message):
        predict(model, phantoms / "images", out=tmp_path / "out", format=format)
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("error:The report leaves out")
def test_a_model_finds_the_channels_that_it_was_trained_on(phantoms, tmp_path):
    (tmp_path / "images").mkdir()
    for ending in ("_t1", "_t2"):
        shutil.copy(phantoms / "images" / "patient0.nii.gz", tmp_path / "images" / f"patient0{ending}.nii.gz")
    shutil.copy(phantoms / "labels" / "patient0.nii.gz", tmp_path)
    keys = (phantoms / "dense.yaml").read_text().replace("labels", "patient0.nii.gz")
    (tmp_path / "dataset.yaml").write_text(f"{keys}channels: [_t2, _t1]")
    train(tmp_path, out=tmp_path / "model", steps=1)
    (written,) = predict(tmp_path / "model", tmp_path / "images", out=tmp_path / "out")
    assert written.name == "patient0_t2.nii.gz"
    assert "2 (_t2, _t1)" in (tmp_path / "model" / "docs" / "README.md").read_text("utf-8")
    assert '"1": "_t1"' in (tmp_path / "model" / "configs" / "metadata.json").read_text("utf-8")
    (tmp_path / "model" / "models" / "model.ts").touch()
    with pytest.raises(InputError, match=r"model\.ts belongs to the model"):
        train(tmp_path, out=tmp_path / "model", steps=1, overwrite=True)


@pytest.mark.real_data
def test_a_dicom_seg_references_its_series_and_has_niftis_voxels(threshold_model, shared_data, tmp_path):
    series = shared_data / "formats" / "dicom_mr_series"
    (plain,) = predict(threshold_model, series, out=tmp_path / "plain")
    (seg,) = predict(threshold_model, series, out=tmp_path / "seg", format="dicom-seg")
    stored, source = pydicom.dcmread(seg), pydicom.dcmread(next(series.rglob("*.dcm")))
    assert stored.ReferencedSeriesSequence[0].SeriesInstanceUID == source.SeriesInstanceUID
    assert stored.pixel_array.sum() == np.count_nonzero(nib.load(plain).get_fdata()) > 0
    assert evaluate(tmp_path / "seg", tmp_path / "plain").mean_dice == 1
