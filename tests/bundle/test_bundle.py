import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from pkgutil import resolve_name

import monai
import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow, verify_net_in_out

from monai_weaksup import InputError, data, engines, inference, losses, predict
from monai_weaksup.bundle import Model, few_shot
from monai_weaksup.bundle.files import TEMPLATE
from monai_weaksup.io import Volume, read_labels, write_labels, write_volume


@pytest.fixture(params=["scribble_unet", "constrained_unet", "trained"])
def bundle(request, tmp_path):
    if request.param != "trained":
        shutil.copytree(TEMPLATE.with_name(request.param), tmp_path / "moved")
    else:
        shutil.copytree(request.getfixturevalue("model"), tmp_path / "moved")
    return tmp_path / "moved"


def run(bundle, config, *, check=True, **options):
    flags = [text for key, value in options.items() for text in (f"--{key}", str(value))]
    command = [sys.executable, "-m", "monai.bundle", "run", "--config_file", f"configs/{config}.json", *flags]
    result = subprocess.run(command, cwd=bundle, capture_output=True, text=True)
    assert result.returncode == 0 or not check, result.stderr
    return result


@pytest.mark.parametrize(("config", "kind"), [("train", "train"), ("inference", "infer")])
def test_it_has_monais_properties_and_the_shapes_it_declares(bundle, config, kind):
    path = str(bundle / "configs" / f"{config}.json")
    if not Path(path).exists():
        pytest.skip("it arrives with the weights")
    workflow = ConfigWorkflow(path, workflow_type=kind, logging_file=False, bundle_root=str(bundle))
    workflow.initialize()
    assert workflow.check_properties() == []
    verify_net_in_out("network_def", str(bundle / "configs" / "metadata.json"), path, device="cpu")


@pytest.mark.parametrize("bundle", ["constrained_unet", "trained"], indirect=True)
def test_the_bundle_cli_trains_and_then_predicts_what_we_predict(bundle, phantoms, tmp_path):
    trained = (bundle / "models").exists()
    run(bundle, "train", dataset_file=phantoms / "dense.yaml", steps=3, overwrite=trained)
    bundle = bundle.rename(tmp_path / "elsewhere")
    assert Model(bundle).plan.schedule.steps == 3
    assert "Apache License" in (bundle / "LICENSE").read_text()
    run(bundle, "inference", dataset_dir=phantoms / "images", output_dir=tmp_path / "theirs", device="cpu")
    for ours in predict(bundle, phantoms / "images", out=tmp_path / "ours", device="cpu"):
        np.testing.assert_array_equal(
            read_labels(tmp_path / "theirs" / ours.name).data, read_labels(ours).data
        )


def test_constrained_unet_is_a_copy_of_the_templates_training_configs():
    """If it fails, run `tools/generate_bundles.py`."""
    for file in TEMPLATE.with_name("constrained_unet").glob("configs/*"):
        assert file.read_bytes() == (TEMPLATE / "configs" / file.name).read_bytes()


def test_configs_name_only_these_paths():
    """Every stored bundle relies on them. One that is added here can never be moved or renamed again."""
    sources = [*TEMPLATE.parent.glob("*/configs/*.json"), Path(few_shot.__file__)]
    text = "".join(path.read_text("utf-8") for path in sources)
    named = re.findall(r'"_target_": "monai_weaksup\.([\w.]+)"', text)
    named += [
        f"{a}.{b}".strip(".") for a, b in re.findall(r"\$from monai_weaksup([\w.]*) import (\w+)", text)
    ]
    surface = {
        "": "adapt evaluate predict",
        "bundle.": "Model TrainingRun load_weights run_folder",
        "engines.": "ConvMuon ObjectiveTrainer TermLogger rank_device",
        "inference.": "AdaptiveInferer FewShotInferer LoadImageVolumed PrepareImaged PrototypeNetwork "
        "RestoreLabelsd SaveImageVolumed UsableScans VolumeInferer",
        "io.": "find_scans",
        "losses.": "BoxLoss ConstraintLoss GatedCRFLoss Objective PartialCrossEntropyLoss "
        "PropagatedLabelLoss QuadraticPenalty Ramp",
        "ops.": "choose_device place_network",
        "plan.": "read_plan",
    }
    assert set(named) == {package + name for package, names in surface.items() for name in names.split()}
    assert all(resolve_name(f"monai_weaksup.{path}") for path in named)
    attributes = {
        "training.": "check finalize make_batches make_methods make_plan make_sampler run with_architecture",
        "train#dataset.": "has_bounds has_boxes plan relies_on_constraints",
        "plan.": "build_network classes.names classes.names_by_value corrections "
        "measured.profile network.build network.feature_layers volume_priors",
        "plan.preprocessing.": "channel_endings channels spacing thick_slices",
    }
    expressions = " ".join(re.findall(r'"\$[^"]*"', text))
    used = re.findall(
        r"[@.]((?:training|train#dataset|plan)\.[\w.]+)", re.sub(r"\$from [^\"]*", "", expressions)
    )
    assert set(used) == {owner + name for owner, names in attributes.items() for name in names.split()}


def test_the_evaluate_config_prints_scores(model, phantoms, tmp_path):
    output = run(model, "evaluate", dataset_dir=phantoms, output_dir=tmp_path).stdout
    assert json.loads(output[output.index('{\n  "mean_dice"') :])["mean_dice"] > 0.7


def test_the_evaluate_config_goes_by_the_names_of_a_references_labels(threshold_model, make_balls, tmp_path):
    image, labels = make_balls(0)
    write_volume(scan := tmp_path / "images" / "a.nii", image)
    swapped = Volume(np.choose(labels.data, [0, 2, 1]), labels.affine)
    write_labels(tmp_path / "labels" / "a.seg.nrrd", swapped, like=scan, names={1: "tail", 2: "body"})
    folders = {"bundle_root": threshold_model, "dataset_dir": tmp_path, "output_dir": tmp_path / "out"}
    workflow = ConfigWorkflow(str(threshold_model / "configs/evaluate.json"), logging_file=False, **folders)
    workflow.initialize()
    workflow.run()
    assert workflow.parser.get_parsed_content("scores")["mean_dice"] > 0.9


def test_the_bundle_cli_leaves_weights_alone_unasked(model, phantoms):
    result = run(model, "train", check=False, dataset_file=phantoms / "dense.yaml", steps=1)
    assert result.returncode != 0
    assert "model.pt already exists" in result.stderr


def test_a_bundle_names_no_case_or_path(model, phantoms):
    for file in filter(lambda path: path.is_file(), model.rglob("*")):
        assert not any(
            secret.encode() in file.read_bytes() for secret in ("patient0", phantoms.name, model.parent.name)
        )


def test_no_public_name_shadows_one_of_monais():
    ours = {name for module in (data, engines, inference, losses) for name in module.__all__}
    theirs = (module for name, module in sys.modules.items() if name.startswith(f"{monai.__name__}."))
    assert not ours & {
        name
        for module in theirs
        for name, value in vars(module).items()
        if name in ours and getattr(value, "__module__", None) == module.__name__
    }


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("configs/metadata.json", '{"weaksup_format": 99}', "bundle format 99"),
        ("configs/metadata.json", "{", "metadata.json is damaged"),
        ("configs/inference.json", "{}", "inference.json is missing or damaged"),
        ("models/model.pt", "PK", "model.pt is damaged"),
    ],
)
def test_a_damaged_or_newer_bundle_is_refused(model, tmp_path, file, content, message):
    (shutil.copytree(model, tmp_path / "copy") / file).write_text(content)
    with pytest.raises(InputError, match=message):
        Model(tmp_path / "copy")


def test_weights_are_not_unpickled_as_code(model, tmp_path):
    torch.save(torch.nn.Linear(1, 1), shutil.copytree(model, tmp_path / "copy") / "models" / "model.pt")
    with pytest.raises(InputError, match="damaged"):
        Model(tmp_path / "copy")
