"""Bundles as earlier releases wrote them. The scripts in `stored/` made the files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from monai.bundle import ConfigWorkflow, run

from monai_weaksup import InputError, adapt, evaluate, export, few_shot, predict, train, upgrade
from monai_weaksup.bundle import FORMAT_VERSION, Model
from monai_weaksup.bundle.files import TEMPLATE, update_config
from monai_weaksup.data.synthetic.phantom import make_phantom
from monai_weaksup.io import read_json, read_labels, write_volume
from monai_weaksup.losses import LogBarrier

TRAINED = ["format_1", "scribble", "constrained", "ct", "channels", "fine_tuned", "adapted", "few_shot"]


@pytest.fixture
def stored(tmp_path):
    """The folder of all those bundles. `format_1` is from commit 90cdabf."""
    for archive in Path(__file__).with_name("stored").glob("*.zip"):
        shutil.unpack_archive(archive, tmp_path / "stored")
    return tmp_path / "stored"


def run_config(bundle, name, **options):
    run(
        config_file=str(bundle / "configs" / f"{name}.json"),
        logging_file=False,
        bundle_root=bundle,
        **options,
    )


def content(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", TRAINED)
def test_format_1_predicts_what_it_did_and_after_an_upgrade_also_by_the_bundle_cli(stored, name, tmp_path):
    expected, bundle = np.load(stored / "expected" / f"{name}.npz"), stored / name
    scan, before = stored / "scans" / str(expected["scan"]), content(bundle / "configs")
    result = Model(bundle, probabilities=True, device="cpu").predict(scan)
    probabilities = result["probabilities"].numpy()[:, ::4, ::4, ::4]
    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=1e-3)
    assert np.mean(result["pred"].numpy() != expected["labels"]) < 1e-3
    assert content(bundle / "configs") == before

    with pytest.raises(RuntimeError) as refusal:
        run_config(bundle, "inference", dataset_dir=scan, output_dir=tmp_path / "out")
    assert "weaksup upgrade" in str(refusal.getrepr(style="native"))
    assert content(upgrade(bundle)).items() <= before.items()
    assert upgrade(bundle) is None
    run_config(bundle, "inference", dataset_dir=scan, output_dir=tmp_path / "out", device="cpu")
    np.testing.assert_array_equal(read_labels(tmp_path / "out" / scan.name).data, result["pred"][0])


@pytest.mark.parametrize("name", ["format_1", f"format_{FORMAT_VERSION}"])
def test_a_stored_bundle_still_segments_adapts_and_exports(stored, name, tmp_path):
    for kind, volume in zip(("images", "labels"), make_phantom(100), strict=True):
        write_volume(tmp_path / kind / "case.nii", volume)
    adapt(stored / name, tmp_path / "images", out=tmp_path / "adapted", method="lame")
    predict(stored / name, tmp_path / "images", out=tmp_path / "ours")
    run_config(
        tmp_path / "adapted", "inference", dataset_dir=tmp_path / "images", output_dir=tmp_path / "theirs"
    )
    for folder in ("ours", "theirs"):
        assert evaluate(tmp_path / folder, tmp_path / "labels").mean_dice > 0.7
    assert export(stored / name, out=tmp_path / "model.ts") < 1e-3


@pytest.mark.parametrize("name", ["format_1", "constrained", "scribble_unet", f"format_{FORMAT_VERSION}"])
@pytest.mark.usefixtures("small")
def test_a_stored_bundle_still_trains(stored, name, phantoms):
    options = {"dataset_file": phantoms / "dense.yaml", "steps": 2, "overwrite": True}
    if name != f"format_{FORMAT_VERSION}":
        with pytest.raises(RuntimeError) as refusal:
            run_config(stored / name, "train", **options)
        assert "weaksup upgrade" in str(refusal.getrepr(style="native"))
        upgrade(stored / name)
    run_config(stored / name, "train", **options)
    assert Model(stored / name).plan.schedule.steps == 2


def test_an_upgraded_template_is_todays_apart_from_its_objective(stored):
    upgrade(stored / "constrained_unet")
    for name in ("train", "evaluate", "multi_gpu_train"):
        old, new = (
            read_json(root / f"configs/{name}.json") for root in (stored / "constrained_unet", TEMPLATE)
        )
        for config in (old, new):
            config.update(objective=None, relies_on_constraints=None, imports=None)
        assert old == new


def test_an_upgraded_inference_config_is_todays(stored):
    upgrade(stored / "scribble")
    old, new = (read_json(root / "configs/inference.json") for root in (stored / "scribble", TEMPLATE))
    assert old | {"plan": None} == new | {"plan": None}


def test_an_upgrade_carries_edits_over_and_names_those_that_it_cannot(stored):
    path = stored / "scribble" / "configs" / "train.json"
    old = read_json(path)
    update_config(path, optimizer=old["optimizer"] | {"lr": "$0.001 * @plan.batch_size"}, source="mine")
    with pytest.warns(UserWarning, match="no longer have source"):
        upgrade(stored / "scribble")
    workflow = ConfigWorkflow(str(path), logging_file=False, bundle_root=stored / "scribble")
    workflow.initialize()
    assert workflow.trainer.peak_rates == [0.001 * old["plan"]["batch_size"]]


def test_an_upgrade_keeps_edited_methods_imports_plans_and_overlays(stored):
    configs = stored / "scribble_unet" / "configs"
    old = read_json(configs / "train.json")
    update_config(
        configs / "train.json",
        imports=[*old["imports"], "$import monai_weaksup.losses as losses"],
        methods=[],
        plan=old["plan"].replace("seed=@seed", "seed=7"),
        cache_dir="fast",
        mine=["$losses.LogBarrier", "@dataset_spec", "$@plan.ct_window", "@teacher"],
    )
    overlay = {"plan#patch_size": [8, 8, 8], "a": "@plan::spacing", "train#dataloader#sampler#steps": 1}
    (configs / "overlay.json").write_text(json.dumps(overlay))
    with pytest.warns(UserWarning, match="no longer have train#dataloader#sampler#steps"):
        upgrade(stored / "scribble_unet")
    new = read_json(configs / "train.json")
    assert (new["methods"], new["cache_dir"], "seed=7" in new["plan"]) == ([], "fast", True)
    overlay = read_json(configs / "overlay.json")
    assert (overlay["plan#schedule#patch_size"], overlay["a"]) == ([8, 8, 8], "@plan#preprocessing#spacing")
    workflow = ConfigWorkflow(str(configs / "train.json"), logging_file=False)
    workflow.initialize()
    assert workflow.parser.get_parsed_content("mine") == [LogBarrier, None, None, None]


@pytest.mark.usefixtures("small")
def test_an_edited_network_is_not_taken_for_the_plans_and_retrains_as_it_is(stored, phantoms, tmp_path):
    bundle = stored / "scribble"
    for path in (bundle / "configs" / name for name in ("train.json", "inference.json")):
        update_config(path, network_def=read_json(path)["network_def"] | {"act_name": "relu"})
    with pytest.raises(InputError, match="not the network that it was trained as"):
        few_shot(bundle, phantoms / "dense.yaml", out=tmp_path / "few")
    with pytest.raises(InputError, match="is another kind"):
        train(phantoms / "dense.yaml", out=tmp_path / "tuned", source=bundle, steps=1)
    path = bundle / "configs" / "train.json"
    update_config(
        path, network_def=read_json(path)["network_def"] | {"filters": "$[2 * f for f in @plan.filters]"}
    )
    upgrade(bundle)
    for _ in range(2):
        run_config(bundle, "train", dataset_file=phantoms / "dense.yaml", steps=1, overwrite=True)
    arguments = Model(bundle).plan.network.arguments
    assert (arguments["filters"], arguments["act_name"]) == ([6, 6, 6], "relu")


def test_format_1_has_one_ct_window_for_all_channels(stored):
    window = read_json(stored / "channels" / "configs" / "inference.json")["plan"]["ct_window"]
    channels = Model(stored / "channels").plan.preprocessing.channels
    assert [(channel.window, channel.hounsfield) for channel in channels] == [(window, None)] * 2
    assert Model(stored / "ct").plan.preprocessing.channels[0].hounsfield


def test_the_next_format_is_refused_by_name(stored, phantoms, tmp_path):
    bundle = stored / "format_1"
    update_config(bundle / "configs" / "metadata.json", weaksup_format=FORMAT_VERSION + 1)
    message = f"has bundle format {FORMAT_VERSION + 1}.* reads formats 1 to {FORMAT_VERSION}. Upgrade"
    with pytest.raises(InputError, match=message):
        predict(bundle, phantoms / "images", out=tmp_path / "out")
    with pytest.raises(InputError, match=message):
        export(bundle, out=tmp_path / "model.ts")
    with pytest.raises(InputError, match=message):
        upgrade(bundle)
