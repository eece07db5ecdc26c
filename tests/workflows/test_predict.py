import shutil

import nibabel as nib
import numpy as np
import pytest
from nibabel.processing import resample_to_output

from monai_weaksup import InputError, evaluate, predict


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


def test_nothing_is_overwritten_unasked_and_a_scan_never(model, phantoms, tmp_path):
    scan = shutil.copy(phantoms / "images" / "patient0.nii.gz", tmp_path)
    (written,) = predict(model, scan, out=tmp_path / "out")
    with pytest.raises(InputError, match="already exists"):
        predict(model, scan, out=tmp_path / "out")
    assert predict(model, scan, out=tmp_path / "out", overwrite=True) == [written]
    with pytest.raises(InputError, match="its own prediction"):
        predict(model, scan, out=tmp_path, overwrite=True)


def test_a_truncated_scan_is_named_and_does_not_stop_the_others(model, phantoms, tmp_path):
    good = phantoms / "images" / "patient0.nii.gz"
    (tmp_path / "cut.nii.gz").write_bytes(good.read_bytes()[:2000])
    with pytest.raises(InputError, match=r"cut\.nii\.gz is truncated"):
        predict(model, [tmp_path / "cut.nii.gz", good], out=tmp_path / "out")
    assert [path.name for path in (tmp_path / "out").iterdir()] == [good.name]
