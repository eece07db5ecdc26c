"""What the one train config makes of each kind of supervision, and of overrides."""

import numpy as np
import pytest
from monai.bundle import run

from monai_weaksup import InputError, adapt, export, predict, simulate
from monai_weaksup.bundle import Model, TrainingRun
from monai_weaksup.bundle.files import TEMPLATE, copy_template
from monai_weaksup.io import Volume, read_labels, write_volume
from monai_weaksup.workflows.train import open_trainer

pytestmark = pytest.mark.usefixtures("small")

PRIORS = "\npriors: {body: {volume_ml: [0.1, 0.5]}, tail: {volume_ml: [0.1, 0.5]}}\n"
SEGRESNET = {"_target_": "SegResNet", "init_filters": 8, "blocks_down": [1, 1], "blocks_up": [1]}


@pytest.fixture
def annotate(make_balls, tmp_path):
    def make(kind, extra=""):
        images, labels = tmp_path / "images", tmp_path / "labels"
        for seed in range(2):
            for folder, volume in zip((images, labels), make_balls(seed), strict=True):
                write_volume(folder / f"{seed}.nii", Volume(volume.data[..., ::2, ::2, ::2], np.eye(4)))
        names = {1: "body", 2: "tail"}
        path = simulate(labels, images=images, out=tmp_path / kind, kind=kind, class_names=names).dataset_file
        if kind == "points":  # Without their background they are seeds.
            for file in path.parent.rglob("*.nii*"):
                points = read_labels(file)
                write_volume(file, Volume(points.data % 3, points.affine))
        path.write_text(path.read_text() + extra)
        return path

    return make


@pytest.mark.parametrize(
    ("kind", "extra", "expected"),
    [
        ("scribbles", "", {"strokes": 0.3}),
        ("scribbles", PRIORS, {"strokes": 0.3, "bounds": 1}),
        ("points", PRIORS, {"strokes": 1, "crf": 3, "bounds": 1}),
        ("descriptors", "", {"strokes": 1, "crf": 3, "bounds": 1}),
        ("boxes", "", {"strokes": 1, "crf": 3, "boxes": 0.1}),
    ],
)
def test_the_terms_follow_from_the_supervision(annotate, tmp_path, kind, extra, expected):
    training = TrainingRun(tmp_path / "model", annotate(kind, extra))
    weights = open_trainer(training, training.make_plan(steps=1, seed=0), {}).loss_function.weights
    at_end = {name: weight(1) if callable(weight) else weight for name, weight in weights.items()}
    assert {name: weight for name, weight in at_end.items() if weight} == expected | {"propagated": 1}


def train_bundle(root, dataset, **options):
    config = str(root / "configs" / "train.json")
    run(config_file=config, logging_file=False, bundle_root=root, dataset_file=dataset, steps=1, **options)


@pytest.mark.parametrize(
    "override",
    [
        {"network_def": SEGRESNET | {"in_channels": 1, "out_channels": "$len(@plan.classes)"}},
        {"architecture": {"name": "SegResNet", "init_filters": 8, "blocks_down": [1, 1], "blocks_up": [1]}},
    ],
)
def test_another_network_is_trained_and_stored(annotate, tmp_path, override):
    copy_template(TEMPLATE.name, root := tmp_path / "model")
    train_bundle(root, annotate("scribbles"), **override)
    assert (type(Model(root).network).__name__, Model(root).network.init_filters) == ("SegResNet", 8)
    assert len(predict(root, tmp_path / "images", out=tmp_path / "out")) == 2
    adapt(root, tmp_path / "images", out=tmp_path / "adapted", method="lame")
    assert export(tmp_path / "adapted", out=tmp_path / "model.zip") < 1e-3


@pytest.mark.parametrize(
    "override",
    [
        {"network_def": "$torch.nn.Conv3d(1, 3, 1)"},
        {"network_def": SEGRESNET | {"in_channels": 1, "out_channels": 2}},
        {"network": SEGRESNET | {"in_channels": 1, "out_channels": 3}},
    ],
)
def test_a_network_that_cannot_be_stored_is_refused_before_training(annotate, tmp_path, override):
    copy_template(TEMPLATE.name, root := tmp_path / "model")
    with pytest.raises(RuntimeError) as refusal:
        train_bundle(root, annotate("scribbles"), **override)
    assert isinstance(refusal.value.__cause__, InputError)
    assert "not the network that the bundle would predict with" in str(refusal.value.__cause__)
    assert not list(tmp_path.rglob("*.pt"))


def test_one_argument_of_the_planned_network_changes_and_scans_are_prepared_elsewhere(annotate, tmp_path):
    copy_template(TEMPLATE.name, root := tmp_path / "model")
    train_bundle(root, annotate("scribbles"), cache_dir=tmp_path / "fast", **{"network_def#dropout": 0.1})
    arguments = Model(root).plan.network.arguments
    assert (arguments["dropout"], arguments["filters"]) == (0.1, [16, 16, 24])
    assert list((tmp_path / "fast").rglob("image.npy"))


def test_a_change_to_a_stored_networks_arguments_is_described_anew(annotate, tmp_path):
    copy_template(TEMPLATE.name, root := tmp_path / "model")
    dataset = annotate("scribbles")
    train_bundle(root, dataset, network_def=SEGRESNET | {"in_channels": 1, "out_channels": 3})
    assert Model(root).plan.network.divisor == [2] * 3
    deeper = {"plan#network#arguments#blocks_down": [1] * 4, "plan#network#arguments#blocks_up": [1] * 3}
    train_bundle(root, dataset, overwrite=True, **deeper)
    assert Model(root).plan.network.divisor == [8] * 3


def test_an_architecture_that_cannot_apply_says_why(annotate, threshold_model, tmp_path):
    dataset = annotate("scribbles")
    with pytest.raises(InputError, match="takes a `name`"):
        TrainingRun(tmp_path / "model", dataset, architecture=Model(threshold_model).network)
    training = TrainingRun(tmp_path / "model", dataset, architecture="SegResNet", source_dir=threshold_model)
    with pytest.raises(InputError, match="is not the DynUNet of the model to start from"):
        training.make_plan(steps=1, seed=0)
