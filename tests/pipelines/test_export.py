import json
import shutil
import sys
from pathlib import Path
from zipfile import ZipFile

import monai
import numpy as np
import pytest
import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor, load_net_with_metadata
from monai.transforms import Compose, MapTransform

from monai_weaksup import InputError, export
from monai_weaksup.bundle import Model, exports
from monai_weaksup.bundle.files import write_plan
from monai_weaksup.io import read_image
from plans import plan_with

LOCAL_PATHS = [str(path).encode() for path in (Path(monai.__file__).parent, Path(torch.__file__).parent)]


def test_torchscript_predicts_by_its_embedded_config_the_way_monai_deploy_calls_it(model, phantoms, tmp_path):
    assert export(model, out=tmp_path / "model.ts") < 1e-5
    with ZipFile(tmp_path / "model.ts") as archive:
        assert not any(path in archive.read(name) for name in archive.namelist() for path in LOCAL_PATHS)
    network, metadata, files = load_net_with_metadata(str(tmp_path / "model.ts"), None, ["inference.json"])
    assert metadata["network_data_format"]["outputs"]["pred"]["channel_def"]["2"] == "tail"
    config = ConfigParser(json.loads(files["inference.json"]) | {"device": "cpu"})
    before, after = (
        [
            step
            for step in config.get_parsed_content(name).transforms
            if "LoadImage" not in type(step).__name__
        ]
        for name in ("preprocessing", "postprocessing")
    )
    assert all(isinstance(step, MapTransform) for step in before + after)  # Else it passes no dictionary.

    path = phantoms / "images" / "patient0.nii.gz"
    scan = read_image(path)
    data = Compose(before)({"image": MetaTensor(scan.data[0], affine=scan.affine)})
    with torch.no_grad():
        logits = config.get_parsed_content("inferer")(inputs=data["image"][None], network=network)
    labels = Compose(after)(data | {"pred": logits[0]})["pred"]
    assert labels.shape == scan.data.shape
    assert np.mean(labels.numpy() == Model(model, device="cpu").predict(path)["pred"].numpy()) > 0.999


def test_onnx_takes_any_batch_and_size_and_names_no_local_path(model, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    export(model, out=tmp_path / "model.onnx")
    assert not any(path in (tmp_path / "model.onnx").read_bytes() for path in LOCAL_PATHS)
    images = torch.randn(3, 1, 32, 16, 48)
    (logits,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": images.numpy()})
    np.testing.assert_allclose(logits, Model(model, device="cpu").network(images).detach(), atol=1e-3)


def test_onnx_without_its_extra_says_how_to_install_it(model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(InputError, match=r"monai_weaksup\[onnx\]"):
        export(model, out=tmp_path / "model.onnx")


def test_a_zip_has_the_zoos_layout_a_model_card_and_no_stray_file(model, tmp_path):
    bundle = shutil.copytree(model, tmp_path / "study #1")
    for stray in ("patient0.nii.gz", "docs/patient0.png"):
        (bundle / stray).write_text("private")
    assert export(bundle, out=tmp_path / "organ.zip") == 0
    with ZipFile(tmp_path / "organ.zip") as archive:
        names = {name.removeprefix("organ/") for name in archive.namelist()}
        metadata = json.loads(archive.read("organ/configs/metadata.json"))
        card = archive.read("organ/docs/README.md").decode()
    assert names >= {"LICENSE", "configs/inference.json", "models/model.pt"}
    assert not any("patient0" in name for name in names)
    assert metadata["version"] in metadata["changelog"]
    record = metadata["weaksup_provenance"]
    assert (record["cases"], record["seed"], record["versions"]["monai"]) == (8, 0, monai.__version__)
    assert "8 scans, 0 of them with a full mask" in card
    assert "1 for body, 2 for tail" in card


def test_the_metadata_names_the_values_that_predictions_hold(model, tmp_path):
    bundle = shutil.copytree(model, tmp_path / "model")
    write_plan(bundle, plan_with(Model(model).plan, class_values=[0, 2, 7]))
    outputs = json.loads((bundle / "configs" / "metadata.json").read_bytes())["network_data_format"][
        "outputs"
    ]
    assert outputs["pred"]["channel_def"] == {"0": "background", "2": "body", "7": "tail"}


def test_an_export_that_differs_or_would_overwrite_is_not_written(model, tmp_path, monkeypatch):
    (tmp_path / "mine.zip").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        export(model, out=tmp_path / "mine.zip")
    with pytest.raises(InputError, match="must end in"):
        export(model, out=tmp_path / "model.h5")

    def without_weights(root, device):
        loaded = Model(root, device=device)
        loaded.network.output_block.conv.conv.reset_parameters()
        return loaded

    monkeypatch.setattr(exports, "Model", without_weights)
    with pytest.raises(InputError, match="logits differ"):
        export(model, out=tmp_path / "new.zip")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_sites_corrections_are_not_lost_unsaid(model, tmp_path):
    root = shutil.copytree(model, tmp_path / "model")
    write_plan(root, plan_with(Model(root).plan, corrections=["noise"]))
    with pytest.raises(InputError, match=r"\(noise\), which ONNX cannot hold"):
        export(root, out=tmp_path / "model.onnx")
    with pytest.warns(UserWarning, match="Only the inferer"):
        export(root, out=tmp_path / "model.ts")
