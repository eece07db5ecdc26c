"""Copying and running bundles whose network is one threshold, so that nothing is trained."""

import json
import sys

import numpy as np
import pytest
import torch

from monai_weaksup import InputError, adapt, predict
from monai_weaksup.bundle import Model
from monai_weaksup.io import Volume, write_volume
from monai_weaksup.worker.actions import _keeps_probabilities
from monai_weaksup.worker.models import warm_model

SCALE = "class Scale:\n    def __call__(self, data):\n        return data | {'image': data['image'] * %s}\n"


def make_bundle(root, *, scale=1, files=(), **ids):
    config = {
        "network_def": {"_target_": "torch.nn.Conv3d", "in_channels": 1, "out_channels": 2, "kernel_size": 1},
        "preprocessing": {"_target_": "scripts.steps.Scale"},
        "inferer": {"_target_": "SlidingWindowInferer", "roi_size": [12, 12, 12]},
    }
    formats = {"inputs": {"image": {"num_channels": 1}}, "outputs": {"pred": {"num_channels": 2}}}
    texts = dict.fromkeys(["scripts/__init__.py", "models/model.pt", *files], "") | {
        "configs/inference.json": json.dumps(config | ids),
        "configs/metadata.json": json.dumps({"network_data_format": formats}),
        "scripts/steps.py": SCALE % scale,
    }
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    weights = {"weight": torch.tensor([0.0, 9]).view(2, 1, 1, 1, 1), "bias": torch.tensor([4.0, 0])}
    torch.save(weights, root / "models" / "model.pt")
    return root


def listing(root):
    return {path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def scans(tmp_path):
    ball = np.linalg.norm(np.indices((12, 12, 12)) - 5.5, axis=0) < 5
    for name in ("site1_0000", "site1_0001"):
        write_volume(tmp_path / "scans" / f"{name}.nii", Volume(np.float32(ball)[None], np.eye(4)))
    return tmp_path / "scans"


def test_a_copy_has_only_the_bundle_and_its_references_hold(scans, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    private = {"scans/Smith.nii", "scripts/Smith.csv", "models/model.onnx", "docs/.notes"}
    pad = {"_target_": "SpatialPadd", "keys": "image", "spatial_size": "@inferer#roi_size"}
    steps = {"_target_": "Compose", "transforms": [{"_target_": "scripts.steps.Scale"}, pad]}
    root = make_bundle(
        tmp_path / "old", files=[*private, "models/code.pt", "docs/README.md"], preprocessing=steps
    )
    before = listing(root)
    assert adapt(root, scans, out=tmp_path / "new", method="lame").is_adapted
    assert listing(root) == before
    assert listing(tmp_path / "new") == before - private
    assert "Adapted (lame)" in (tmp_path / "new" / "docs" / "README.md").read_text()
    assert Model(tmp_path / "new").predict(scans / "site1_0000.nii")["pred"].any()


def test_a_copy_that_would_not_load_is_not_written(scans, tmp_path):
    root = make_bundle(tmp_path / "old", files=["extra.py"], preprocessing={"_target_": "extra.Scale"})
    (root / "extra.py").write_text(SCALE % 1)
    with pytest.raises(InputError, match="would not load"):
        adapt(root, scans, out=tmp_path / "new", method="lame")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["models/model.ts", "configs/inference.yaml"])
def test_nothing_stale_stays_beside_new_weights(scans, tmp_path, name):
    out = make_bundle(tmp_path / "new", files=[name])
    with pytest.raises(InputError, match=f"{name} belongs to the model"):
        adapt(make_bundle(tmp_path / "old"), scans, out=out, overwrite=True)


def test_each_bundle_runs_its_own_latest_code(scans, tmp_path):
    for name, scale in (("a", 1), ("b", -1), ("b", 1.0)):
        loaded = warm_model(make_bundle(tmp_path / name, scale=scale), adapt=False, probabilities=False)
        assert loaded.predict(scans / "site1_0000.nii")["pred"].any() == (scale > 0)
    (tmp_path / "b" / "scripts" / "steps.py").write_text(SCALE % -1)
    assert warm_model(tmp_path / "b", adapt=False, probabilities=False) is not loaded


@pytest.mark.parametrize(
    ("ids", "message"),
    [
        ({"postprocessing": "$lambda d: d | {'pred': 4 * d['pred'].argmax(0, True)}"}, r"labels \[0, 4\]"),
        (
            {"preprocessing": {"_target_": "ScaleIntensityd", "keys": "label"}},
            r"inference\.json failed on .*0000",
        ),
    ],
)
def test_transforms_that_do_not_suit_are_named(scans, tmp_path, ids, message):
    with pytest.raises(InputError, match=message):
        predict(make_bundle(tmp_path / "model", **ids), scans, out=tmp_path / "out", format="seg.nrrd")


def test_a_stray_file_stops_no_scan_and_leaves_the_page_with_its_cause(scans, tmp_path):
    root, out = make_bundle(tmp_path / "model"), tmp_path / "out"
    (scans / "old.hdr").touch()
    with pytest.raises(InputError, match=r"(?s)old\.hdr.*other 2 of 3"):
        predict(root, scans, out=out)
    assert "old.hdr" in (out / "report.html").read_text("utf-8")
    (scans / "old.hdr").unlink()
    assert len(predict(root, scans, out=out)) == 2
    assert "old.hdr" not in (out / "report.html").read_text("utf-8")
    with pytest.raises(InputError, match=r"(?s)0000.*is not DICOM.*0001"):
        predict(root, scans, out=out, format="dicom-seg")


def test_another_models_results_do_not_pass_for_current(scans, tmp_path):
    out, old = tmp_path / "out", make_bundle(tmp_path / "a")
    predict(old, scans, out=out, probabilities=True)
    whole = (scans / "site1_0001.nii").read_bytes()
    (scans / "site1_0001.nii").write_text("junk")
    with pytest.raises(InputError, match="other 1 of 2"):
        predict(make_bundle(tmp_path / "b", scale=2), scans, out=out, overwrite=True)
    assert listing(out / "probabilities") == {"site1_0001.nii"}
    assert ["earlier call" in row for row in (out / "volumes.csv").read_text().splitlines()[1:]] == [
        False,
        True,
    ]
    (scans / "site1_0001.nii").write_bytes(whole)
    predict(old, scans / "site1_0001.nii", out=out)
    assert "earlier call" not in (out / "volumes.csv").read_text()


def test_the_worker_counts_probabilities_and_not_voxels(tmp_path):
    assert [_keeps_probabilities(make_bundle(tmp_path), 2**power) for power in (25, 26)] == [True, False]
