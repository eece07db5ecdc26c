import os
import shutil

from monai_weaksup.worker.models import warm_model


def test_a_model_stays_loaded_until_it_is_trained_again(model, tmp_path):
    root, options = shutil.copytree(model, tmp_path / "model"), {"adapt": False, "probabilities": True}
    first = warm_model(root, **options)
    assert warm_model(root, **options) is first
    os.utime(root / "models" / "model.pt", (1, 1))
    assert warm_model(root, **options) is not first


def test_a_prediction_is_reused_for_the_same_content_only(model, phantoms, tmp_path):
    warm, scan = warm_model(model, adapt=False, probabilities=True), tmp_path / "scan.nii.gz"
    first = warm.predict(phantoms / "images" / "patient0.nii.gz")
    assert warm.predict(shutil.copy(phantoms / "images" / "patient0.nii.gz", scan)) is first
    assert not warm.predict(shutil.copy(phantoms / "images" / "patient1.nii.gz", scan))["pred"].equal(
        first["pred"]
    )
