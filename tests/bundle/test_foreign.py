import sys
from types import ModuleType

import numpy as np
import pytest
import torch
import yaml
from monai.bundle import run

from monai_weaksup import InputError, adapt, predict
from monai_weaksup.bundle import Model
from monai_weaksup.io import Volume, read_image, read_labels, write_volume


def run_their_way(bundle, scans, out):
    config = str(bundle / "configs" / "inference.yaml")
    options = {"bundle_root": bundle, "dataset_dir": scans, "output_dir": out}
    run(config_file=config, logging_file=False, **{key: str(path) for key, path in options.items()})


def edit(bundle, change):
    path = bundle / "configs" / "inference.yaml"
    config = yaml.safe_load(path.read_text())
    change(config)
    path.write_text(yaml.safe_dump(config))


def assert_same(ours, theirs):
    for file in ours:
        assert read_labels(file).data.any()
        np.testing.assert_array_equal(read_labels(file).data, read_labels(theirs / file.name).data)


@pytest.fixture
def scans(phantoms, tmp_path):
    """Two phantoms with more noise."""
    for seed in range(2):
        scan = read_image(phantoms / "images" / f"patient{seed}.nii.gz")
        noise = np.random.default_rng(seed).normal(0, 0.12 * scan.data.max(), scan.data.shape)
        write_volume(
            tmp_path / "scans" / f"s{seed}.nii.gz", Volume(np.float32(scan.data + noise), scan.affine)
        )
    return tmp_path / "scans"


def test_we_predict_what_the_bundle_itself_predicts(zoo_bundle, scans, tmp_path):
    run_their_way(zoo_bundle, scans, tmp_path / "theirs")
    assert_same(predict(zoo_bundle, scans, out=tmp_path / "ours"), tmp_path / "theirs")
    assert list(Model(zoo_bundle).plan.classes.names) == ["background", "body", "tail"]


def test_our_inferer_drops_into_its_config(zoo_bundle, scans, tmp_path):
    ours = predict(zoo_bundle, scans, out=tmp_path / "ours", method="tent")
    assert "Adapted (tent)" in (tmp_path / "ours" / "volumes.csv").read_text()
    wrapper = {"_target_": "monai_weaksup.inference.AdaptiveInferer", "method": "tent"}
    edit(zoo_bundle, lambda config: config.update(inferer=wrapper | {"inferer": config["inferer"]}))
    run_their_way(zoo_bundle, scans, tmp_path / "theirs")
    assert_same(ours, tmp_path / "theirs")


@pytest.mark.parametrize("method", ["auto", "tent"])
def test_an_adapted_copy_runs_their_way_and_has_nothing_stale(zoo_bundle, scans, tmp_path, method):
    (zoo_bundle / "models" / "model.ts").write_text("An export of the old weights.")
    run_their_way(zoo_bundle, scans, zoo_bundle / "eval")
    assert adapt(zoo_bundle, scans, out=tmp_path / "new", method=method).is_adapted
    assert {path.name for path in (tmp_path / "new").rglob("*.*")} == {
        "inference.yaml",
        "metadata.json",
        "model.pt",
    }
    run_their_way(tmp_path / "new", scans, tmp_path / "theirs")
    assert_same(predict(tmp_path / "new", scans, out=tmp_path / "ours"), tmp_path / "theirs")
    old, new = (
        read_labels(folder / "s0.nii.gz").data for folder in (zoo_bundle / "eval", tmp_path / "theirs")
    )
    assert 0 < np.sum(old != new) < np.sum(old > 0) / 2


def test_a_bundle_that_does_not_undo_its_preprocessing_still_predicts_on_the_scans_grid(zoo_bundle, scans):
    expected = Model(zoo_bundle).predict(scans / "s0.nii.gz")["pred"]
    edit(zoo_bundle, lambda config: config.pop("postprocessing"))
    result = Model(zoo_bundle, probabilities=True).predict(scans / "s0.nii.gz")
    for labels in (result["pred"], result["probabilities"].argmax(0, keepdim=True)):
        assert (labels != expected).sum() < (expected > 0).sum() / 5
    torch.testing.assert_close(result["probabilities"].as_tensor().sum(0), torch.ones(32, 40, 32))


def test_what_cannot_be_used_is_named(zoo_bundle, scans, tmp_path):
    write_volume(tmp_path / "two.nii", Volume(np.ones((2, 8, 8, 8), np.float32), np.eye(4)))
    with pytest.raises(InputError, match=r"two\.nii has 2 image channels"):
        Model(zoo_bundle).predict(tmp_path / "two.nii")
    write_volume(tmp_path / "one.nii", Volume(np.ones((1, 8, 8, 8), np.float32), np.eye(4)))
    with pytest.raises(InputError, match=r"one\.nii is blank"):
        Model(zoo_bundle).predict(tmp_path / "one.nii")
    edit(
        zoo_bundle,
        lambda config: config["postprocessing"].update(
            transforms=[{"_target_": "Activationsd", "keys": "pred", "sigmoid": True}]
        ),
    )
    with pytest.raises(InputError, match=r"inference\.yaml does not end in one label map"):
        Model(zoo_bundle).predict(scans / "s0.nii.gz")
    edit(zoo_bundle, lambda config: config["network_def"].update(_target_="scripts.Missing"))
    with pytest.raises(InputError, match=r"inference\.yaml cannot be used.*scripts\.Missing"):
        Model(zoo_bundle)


def test_opening_says_that_configs_are_code_and_keeps_the_callers_scripts(zoo_bundle, monkeypatch):
    (zoo_bundle / "scripts").mkdir(exist_ok=True)
    (zoo_bundle / "scripts" / "__init__.py").touch()
    (zoo_bundle / "scripts" / "wiring.py").write_text("from monai.inferers import SimpleInferer\n")
    edit(zoo_bundle, lambda config: config.update(inferer={"_target_": "scripts.wiring.SimpleInferer"}))
    Model(zoo_bundle)
    own = {name: ModuleType(name) for name in ("scripts", "scripts.tools")}
    for name, module in own.items():
        monkeypatch.setitem(sys.modules, name, module)
    with pytest.warns(UserWarning, match="configs and scripts are code"):
        Model(zoo_bundle)
    assert {name: module for name, module in sys.modules.items() if name.split(".")[0] == "scripts"} == own
