"""Networks other than the plain U-Net, through every command that takes a model."""

from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import monai
import numpy as np
import pytest
import torch

from monai_weaksup import adapt, export, few_shot, predict, train
from monai_weaksup.bundle import Model
from monai_weaksup.data.planning import rules
from monai_weaksup.inference.few_shot import support
from monai_weaksup.io import read_grid, read_labels

NETWORKS = {
    "StemUNet": "patch: {LR: 32, AP: 32, SI: 32}",
    "SegResNet": "network: SegResNet",
    "SwinUNETR": "network: {name: SwinUNETR, feature_size: 12, depths: [1, 1, 1, 1], window_size: 2}\n"
    "patch: {LR: 32, AP: 64, SI: 32}",
}


@pytest.fixture(scope="module", params=NETWORKS)
def folder(request, phantoms, tmp_path_factory):
    """Holds a dataset file of one phantom, and a model of that network which has taken a step on it."""
    folder, scan = tmp_path_factory.mktemp(request.param, numbered=False), "patient0.nii.gz"
    (folder / "dataset.yaml").write_text(
        f"images: {phantoms / 'images' / scan}\nannotations: {phantoms / 'labels' / scan}\n"
        f"classes: {{body: 1, tail: 2}}\nunlabelled: none\n{NETWORKS[request.param]}"
    )
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "StemUNet":  # It is for large scans.
            patch.setattr(rules, "PLANNING", replace(rules.PLANNING, voxels_without_stem=0))
        train(folder, out=folder / "model", steps=1, device="cpu")
    return folder


def test_it_predicts_and_adapts(folder, phantoms, tmp_path):
    scan = phantoms / "images" / "patient1.nii.gz"
    assert type(Model(folder / "model").network).__name__ == folder.name
    adapt(folder / "model", scan, out=tmp_path / "adapted", device="cpu")
    (mask,) = predict(tmp_path / "adapted", scan, out=tmp_path / "masks", device="cpu")
    assert read_labels(mask).data.shape == read_grid(scan).shape


def test_it_is_fine_tuned(folder, tmp_path):
    train(folder, out=tmp_path / "tuned", source=folder / "model", steps=1, seed=1, device="cpu")
    tuned, source = (Model(root, device="cpu").network for root in (tmp_path / "tuned", folder / "model"))
    torch.testing.assert_close(list(tuned.parameters()), list(source.parameters()), atol=0.02, rtol=0)


def test_its_features_serve_few_shot(folder, phantoms, tmp_path, monkeypatch):
    monkeypatch.setattr(support, "SUPPORT", support.SupportRule(views=1, samples=500))
    with pytest.warns(UserWarning, match="ignores (network|patch)"):
        few_shot(folder / "model", folder, out=tmp_path / "few", method="mixture", device="cpu")
    found = Model(tmp_path / "few", device="cpu").predict(phantoms / "images" / "patient0.nii.gz")["pred"]
    found, truth = found[0].numpy() > 0, read_labels(phantoms / "labels" / "patient0.nii.gz").data > 0
    assert 2 * np.sum(found & truth) / (found.sum() + truth.sum()) > 0.7


@pytest.mark.parametrize("suffix", [".ts", ".onnx", ".zip"])
def test_it_is_exported(folder, tmp_path, suffix):
    if (folder.name, suffix) == ("SwinUNETR", ".onnx"):
        pytest.skip("PyTorch takes most of a minute to convert it")
    assert export(folder / "model", out=tmp_path / f"model{suffix}") < 1e-4
    if suffix == ".ts":
        with ZipFile(tmp_path / "model.ts") as archive:
            assert not any(bytes(Path(monai.__file__).parent) in archive.read(n) for n in archive.namelist())
