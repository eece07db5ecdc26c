import shutil

import numpy as np
import pytest
from monai.bundle import run

from monai_weaksup import InputError, adapt, evaluate, predict
from monai_weaksup.bundle import Model
from monai_weaksup.bundle.files import copy_template
from monai_weaksup.io import read_labels, write_volume


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def run_config(bundle, name, **options):
    options = {key: str(value) for key, value in options.items()}
    run(config_file=str(bundle / "configs" / name), logging_file=False, bundle_root=str(bundle), **options)


@pytest.fixture(scope="module")
def model(threshold_model):
    return threshold_model


@pytest.fixture(scope="module")
def site(make_balls, tmp_path_factory):
    """Two scans of a noisy scanner."""
    root = tmp_path_factory.mktemp("hospital")
    for seed in range(2):
        for kind, volume in zip(("images", "labels"), make_balls(seed, noise=0.35), strict=True):
            write_volume(root / kind / f"patient{seed}.nii.gz", volume)
    return root


def test_the_new_bundle_does_better_names_no_scan_and_leaves_the_old_one_alone(model, site, tmp_path):
    before = contents(model)
    assert adapt(model, site / "images", out=tmp_path / "new", device="cpu").is_adapted
    assert contents(model) == before
    assert not any(b"patient" in data or b"hospital" in data for data in contents(tmp_path / "new").values())
    predict(model, site / "images", out=tmp_path / "before", device="cpu")
    ours = predict(tmp_path / "new", site / "images", out=tmp_path / "after", device="cpu")
    old, new = (evaluate(tmp_path / name, site / "labels").mean_dice for name in ("before", "after"))
    assert new > old + 0.15
    run_config(
        tmp_path / "new",
        "inference.json",
        dataset_dir=site / "images",
        output_dir=tmp_path / "cli",
        device="cpu",
    )
    for file in ours:
        np.testing.assert_array_equal(read_labels(tmp_path / "cli" / file.name).data, read_labels(file).data)


def test_the_bundle_cli_adapts_per_scan_and_per_site(model, site, tmp_path):
    scan, tool = site / "images" / "patient0.nii.gz", tmp_path / "tool"
    copy_template("source_free_adapt", tool)
    shared = {"dataset_dir": scan, "method": "norm", "device": "cpu"}
    run_config(tool, "inference.json", model_dir=model, output_dir=tmp_path / "tool_scan", **shared)
    run_config(model, "inference.json", output_dir=tmp_path / "own_scan", **shared)
    run_config(tool, "adapt.json", model_dir=model, output_dir=tmp_path / "new", **shared)
    expected = Model(tmp_path / "new", device="cpu").predict(scan)["pred"][0]
    assert (expected != Model(model, device="cpu").predict(scan)["pred"][0]).any()
    for folder in ("tool_scan", "own_scan"):
        np.testing.assert_array_equal(read_labels(tmp_path / folder / scan.name).data, expected)


def test_stated_priors_go_into_the_new_bundle(model, site, tmp_path):
    (tmp_path / "priors.yaml").write_text("images: ignored\npriors:\n  body: {volume_ml: [0.5, 1.5]}\n")
    adapt(model, site / "images", out=tmp_path / "new", method="lame", priors=tmp_path / "priors.yaml")
    assert Model(tmp_path / "new").plan.volume_priors == {"body": [0.5, 1.5]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("priors: {body: {volume_ml: [2, 1]}}", r"priors\.yaml needs.*smallest, largest"),
        ("priors: {body: {surface_mm2: [1, 2]}}", r"No prior in .*priors\.yaml"),
        ("priors: {bodi: {volume_ml: [1, 2]}}", "Did you mean 'body'"),
        ("priors: {body: {volume_ml: [1, 2]}, body: {}}", "'body' appears twice"),
        ("priors: [", r"priors\.yaml needs"),
    ],
)
def test_bad_priors_are_refused(model, site, tmp_path, text, message):
    (tmp_path / "priors.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        adapt(model, site / "images", out=tmp_path / "new", priors=tmp_path / "priors.yaml")
    assert not (tmp_path / "new").exists()


def test_what_a_killed_copy_left_is_no_obstacle(model, site, tmp_path):
    (tmp_path / "out/models").mkdir(parents=True)
    (tmp_path / "out/models/.model.pt").touch()
    adapt(model, site / "images", out=tmp_path / "out", method="lame")
    assert Model(tmp_path / "out").plan.corrections == ["lame"]


def test_nothing_is_replaced_unasked_and_the_source_never(model, site, tmp_path):
    other = shutil.copytree(model, tmp_path / "other")
    for out, overwrite, message in [
        (model, True, "overlaps"),
        (model / "inside", True, "overlaps"),
        (site, True, "is not a model"),
        (other, False, "already exists"),
    ]:
        with pytest.raises(InputError, match=message):
            adapt(model, site / "images", out=out, overwrite=overwrite)
    adapt(model, site / "images", out=other, method="lame", overwrite=True)
    assert Model(other).plan.corrections == ["lame"]
