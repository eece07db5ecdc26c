import json
import shutil

import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow

from monai_weaksup import InputError, export, few_shot, predict
from monai_weaksup.bundle import Model
from monai_weaksup.data.synthetic.phantom import make_phantom
from monai_weaksup.inference.few_shot import support
from monai_weaksup.inference.few_shot.methods import METHODS
from monai_weaksup.io import Volume, read_labels, write_volume

CLASSES = "{background: 0, rod: 7}"


def with_rod(seed):
    """Return a phantom with a structure that no model has seen, and its mask."""
    image = make_phantom(seed)[0].data[0]
    x, y, z = np.indices(image.shape)
    rod = (np.hypot(x - 7 - seed % 3, z - 16) < 3) & (abs(y - 20) < 10)
    return image + rod * image.max(), 7 * rod


def dice(model, scan):
    found, truth = model.predict(scan)["pred"][0].numpy() == 7, with_rod(11)[1] == 7
    return 2 * (found & truth).sum() / (found.sum() + truth.sum())


@pytest.fixture(scope="module", autouse=True)
def _few_views():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(support, "SUPPORT", support.SupportRule(views=3, samples=500))
        yield


@pytest.fixture(scope="module")
def model(threshold_model):
    return threshold_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory, model):
    folder, (image, mask) = tmp_path_factory.mktemp("few_shot"), with_rod(10)
    write_volume(folder / "images" / "smith.nii", Volume(image[None], np.eye(4)))
    write_volume(folder / "masks" / "smith.nii", Volume(np.uint8(mask), np.eye(4)))
    write_volume(folder / "new" / "scan.nii", Volume(with_rod(11)[0][None], np.eye(4)))
    (folder / "support.yaml").write_text(
        f"images: images\nannotations: masks\nclasses: {CLASSES}\nunlabelled: none"
    )
    few_shot(model, folder / "support.yaml", out=folder / "model", device="cpu")
    return folder


def test_a_scan_without_the_structure_is_flagged(folder, tmp_path):
    write_volume(tmp_path / "without.nii", make_phantom(11)[0])
    made = Model(folder / "model", device="cpu")
    assert not made.predict(folder / "new" / "scan.nii")["flags"]
    assert made.predict(tmp_path / "without.nii")["flags"][0].startswith("'rod' ")


def test_one_mask_teaches_a_new_structure_and_the_network_stays_frozen(folder, model):
    made = Model(folder / "model", device="cpu")
    assert dice(made, folder / "new" / "scan.nii") > 0.85
    torch.testing.assert_close(
        made.network.backbone.state_dict(), Model(model, device="cpu").network.state_dict()
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_method_ranks_the_structure_first_and_leaves_no_state(folder, method):
    made = Model(folder / "model", device="cpu", probabilities=True)
    made.inferer.inferer.method = method
    rod, truth = made.predict(folder / "new" / "scan.nii")["probabilities"][1].numpy(), with_rod(11)[1] == 7
    assert np.median(rod[truth]) > np.quantile(rod[~truth], 0.9)
    torch.testing.assert_close(
        made.network.state_dict(), Model(folder / "model", device="cpu").network.state_dict()
    )


@pytest.mark.parametrize("seed", [15, 17])
def test_nothing_is_invented_in_a_scan_without_the_structure(folder, tmp_path, seed):
    write_volume(tmp_path / "scan.nii", make_phantom(seed)[0])
    made = Model(folder / "model", device="cpu")
    assert (made.predict(tmp_path / "scan.nii")["pred"] == 7).sum() < 10


def test_a_mask_without_the_structure_says_that_it_may_be_absent(model, make_dataset, tmp_path):
    image, mask = with_rod(10)
    dataset = make_dataset([(image, mask), (make_phantom(12)[0].data[0], 0 * mask)], classes=CLASSES)
    few_shot(model, dataset, out=tmp_path / "model")
    assert Model(tmp_path / "model").network.volume_ml.tolist() == [
        pytest.approx([0, (mask > 0).sum() / 1e3])
    ]


def test_strokes_and_a_stated_volume_will_do(folder, model, make_dataset, tmp_path):
    image, mask = with_rod(10)
    strokes = np.full(mask.shape, -1)
    strokes[8, 11:30, 16] = 7
    strokes[[3, 13], 11:30:3, 11:22] = strokes[3:14, 11:30:3, 11] = strokes[3:14, 11:30:3, 21] = 0
    dataset = make_dataset(
        [(image, strokes)], classes=CLASSES, extra="priors: {rod: {volume_ml: [0.4, 0.55]}}"
    )
    few_shot(model, dataset, out=tmp_path / "model")
    made = Model(tmp_path / "model")
    assert made.network.volume_ml.tolist() == [pytest.approx([0.4, 0.55])]
    assert dice(made, folder / "new" / "scan.nii") > 0.7


def test_monai_runs_the_bundle_by_the_method_in_its_config(folder, model, tmp_path):
    root = shutil.copytree(model, tmp_path / "model")
    few_shot(folder / "model", folder / "support.yaml", out=root, method="repri", overwrite=True)
    config = root / "configs" / "inference.json"
    assert json.loads(config.read_text())["few_shot_method"] == "repri"
    assert not config.with_name("train.json").exists()
    options = {"bundle_root": root, "dataset_dir": folder / "new", "output_dir": tmp_path / "theirs"}
    workflow = ConfigWorkflow(str(config), workflow_type="infer", logging_file=False, **options)
    workflow.initialize()
    assert workflow.check_properties() == []
    workflow.run()
    (ours,) = predict(root, folder / "new", out=tmp_path / "ours")
    assert read_labels(ours).data.max() == 7
    np.testing.assert_array_equal(read_labels(tmp_path / "theirs" / ours.name).data, read_labels(ours).data)


def test_the_bundle_names_no_patient_or_path(folder):
    content = b"".join(file.read_bytes() for file in (folder / "model").rglob("*") if file.is_file())
    assert b"smith" not in content
    assert str(folder.parent).encode() not in content


def test_it_exports_to_torchscript_that_its_inferer_can_use(folder, tmp_path):
    assert export(folder / "model", out=tmp_path / "model.ts") < 1e-4
    made = Model(folder / "model", device="cpu")
    expected = made.predict(folder / "new" / "scan.nii")["pred"].numpy()
    made.network = torch.jit.load(tmp_path / "model.ts")
    assert np.mean(made.predict(folder / "new" / "scan.nii")["pred"].numpy() == expected) > 0.999


def test_a_scan_of_another_contrast_is_flagged(folder, tmp_path):
    image = with_rod(11)[0]
    write_volume(tmp_path / "other.nii", Volume(np.exp(10 * image[None] / image.max()), np.eye(4)))
    flags = Model(folder / "model", device="cpu").predict(tmp_path / "other.nii")["flags"]
    assert "intensities are unlike" in flags[0]


@pytest.mark.parametrize(("slices", "thickness", "spacing"), [(24, 1.2, 1), (1, 8, 1.2)])
def test_scans_keep_the_models_spacing_unless_their_slices_differ(
    model, make_dataset, tmp_path, slices, thickness, spacing
):
    pair = [values[8:][:slices] for values in with_rod(10)]
    dataset = make_dataset([pair], np.diag([thickness, 1.2, 1.2, 1]), classes=CLASSES)
    plan = few_shot(model, dataset, out=tmp_path / "model")
    assert plan.preprocessing.spacing[1] == spacing
    assert Model(tmp_path / "model").predict(tmp_path / "images" / "c0.nii")["pred"].max() == 7


def test_mistakes_are_refused_before_anything_is_written(folder, model, make_dataset, tmp_path):
    good, out = folder / "support.yaml", tmp_path / "out"
    lacking = make_dataset([with_rod(10)], classes="{background: 0, rod: 7, cone: 8}")
    for dataset, options, message in (
        (good, {"out": out, "method": "repry"}, "Did you mean 'repri'"),
        (good, {"out": folder / "model"}, "already exists"),
        (good, {"out": model, "overwrite": True}, "to stay as it is"),
        (good, {"out": folder / "images", "overwrite": True}, "not a model"),
        (lacking, {"out": out}, "a mask of 'cone'"),
    ):
        with pytest.raises(InputError, match=message):
            few_shot(model, dataset, **options)
    assert not out.exists()
    with pytest.raises(InputError, match="cannot be adapted"):
        predict(folder / "model", folder / "new", out=out, adapt=True)
