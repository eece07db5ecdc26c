import json
import shutil
from dataclasses import replace

import pytest
import torch
from monai.bundle import run

from monai_weaksup import InputError, check, evaluate, predict, train
from monai_weaksup.bundle import Model
from monai_weaksup.bundle.ancestors import read_ancestor
from monai_weaksup.bundle.files import copy_template, write_plan
from monai_weaksup.data import Capacity, TrainingBatches, load_dataset, make_plan, unannotated_cases
from monai_weaksup.data.planning.transfer import inherit_plan
from monai_weaksup.engines.methods.catalogue import RECIPES, Ancestor, make_methods
from monai_weaksup.inference.adaptation.corrections import CORRECTIONS
from monai_weaksup.plan import Plan
from monai_weaksup.plan.schedule import NEEDS_UNANNOTATED, SELF_TRAINING
from plans import plan_with

pytestmark = pytest.mark.filterwarnings("ignore:By the end of training")


@pytest.fixture
def few(phantoms, tmp_path):
    """Write a dataset file in which only the first phantoms have their mask."""

    def write(extra="", annotated=2, classes="{body: 1, tail: 2}"):
        masks = json.dumps([str(phantoms / "labels" / f"patient{i}.nii.gz") for i in range(annotated)])
        path = tmp_path / "few.yaml"
        sources = f"images: {phantoms / 'images'}\nannotations: {masks}"
        path.write_text(f"{sources}\nclasses: {classes}\nunlabelled: none\n{extra}")
        return path

    return write


@pytest.fixture
def tiny(monkeypatch):
    monkeypatch.setattr(Capacity, "of", lambda *_: Capacity(4096, 1e9, (8, 8, 8)))


def weights(root):
    return torch.load(root / "models" / "model.pt")


def dice(root, phantoms):
    predict(root, phantoms / "images", out=root.parent / "predictions", overwrite=True)
    return evaluate(root.parent / "predictions", phantoms / "labels").mean_dice


@pytest.mark.parametrize(
    ("extra", "annotated", "expected"),
    [
        ("", 4, ["self_training"]),
        ("", 5, []),
        ("methods: {unannotated: None}", 1, []),
        ("methods: {unannotated: Mean teacher, pretraining: SimCLR}", 8, ["mean_teacher", "simclr"]),
    ],
)
def test_unannotated_scans_are_used_by_default_once_they_are_half_of_all(few, extra, annotated, expected):
    methods = make_plan(load_dataset(few(extra, annotated))).schedule.methods
    assert [name for name in methods if name in NEEDS_UNANNOTATED] == expected


def test_a_misspelt_method_gets_a_suggestion(few):
    with pytest.raises(InputError, match=r"methods.unannotated: .*Did you mean 'fixmatch'"):
        load_dataset(few("methods: {unannotated: fixmach}"))
    assert RECIPES.keys() == SELF_TRAINING


def test_validation_patients_are_not_learnt_from_without_their_masks_either(few, phantoms, tmp_path):
    files = (phantoms / kind / "patient7.nii.gz" for kind in ("images", "labels"))
    path = few("validation:\n  images: {}\n  references: {}".format(*files))
    dataset = load_dataset(path)
    used = unannotated_cases(dataset, make_plan(dataset))
    assert [case.name for case in used] == [f"patient{i}" for i in range(2, 7)]
    notes = {note.message: note.cases for note in check(path, out=tmp_path / "check").audit.at("note")}
    assert notes["It has no annotation, so it is not trained on."] == ("patient7",)


def test_only_as_many_unannotated_scans_are_used_as_the_plan_can_afford(few):
    dataset = load_dataset(few(annotated=1))
    used = unannotated_cases(dataset, plan_with(make_plan(dataset), patch_size=(1, 1, 1)))
    assert [case.name for case in used] == ["patient1", "patient3", "patient5", "patient7"]


@pytest.mark.usefixtures("tiny")
@pytest.mark.parametrize("name", sorted(NEEDS_UNANNOTATED - {"distillation"}))
def test_each_method_learns_from_the_unannotated_scans(few, tmp_path, name):
    key = "unannotated" if name in SELF_TRAINING else "unannotated: none, pretraining"
    train(few(f"methods: {{{key}: {name}}}"), out=tmp_path / "model", steps=5, device="cpu")
    assert len((tmp_path / "model.run" / "cases.txt").read_text().splitlines()) == 8
    report = (tmp_path / "model.run" / "report.html").read_text("utf-8")
    assert ("pseudo-labels/tail" if name in SELF_TRAINING else "pretraining") in report
    assert name in Model(tmp_path / "model").plan.schedule.methods


@pytest.mark.usefixtures("tiny")
def test_a_killed_run_and_the_bundle_cli_both_reach_the_same_weights(few, tmp_path, monkeypatch):
    monkeypatch.setattr("monai_weaksup.engines.checkpoints._SHARE_OF_TIME", 1e9)
    path, steps = few("methods: {unannotated: data_distillation, pretraining: inpainting}"), []

    def stop_once(stage, done, _):
        if stage == "Training":
            steps.append(done)
            if len(steps) == 8:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(path, out=tmp_path / "resumed", steps=12, device="cpu", progress=stop_once)
    train(path, out=tmp_path / "resumed", steps=12, device="cpu", progress=stop_once)
    assert steps[8] > 1
    again = shutil.copytree(tmp_path / "resumed", tmp_path / "again")
    (again / "models" / "model.pt").unlink()
    run(config_file=str(again / "configs/train.json"), bundle_root=again, dataset_file=path, device="cpu")
    torch.testing.assert_close(weights(again), weights(tmp_path / "resumed"), rtol=0, atol=0)


def test_fine_tuning_keeps_what_the_source_knew_and_matches_classes_by_name(few, model, phantoms, tmp_path):
    train(few("methods: {unannotated: none}"), out=tmp_path / "tuned", source=model, steps=2, device="cpu")
    assert dice(tmp_path / "tuned", phantoms) > 0.6
    train(few(classes="{Tail: 1, new: 2}"), out=tmp_path / "renamed", source=model, steps=1, device="cpu")
    old, new = (weights(root)["output_block.conv.conv.weight"] for root in (model, tmp_path / "renamed"))
    torch.testing.assert_close(new[:2], old[[0, 2]], atol=0.01, rtol=0)
    assert (new[2] - old).abs().flatten(1).amax(1).min() > 0.05
    assert model.parent.name not in "".join(f.read_text() for f in (tmp_path / "tuned").glob("configs/*"))


def test_distillation_gives_a_network_of_half_the_width(few, model, tmp_path):
    plan = train(few(annotated=8), out=tmp_path / "small", teacher=model, steps=3, device="cpu")
    assert [2 * width for width in plan.network.arguments["filters"]] == list(
        Model(model).plan.network.arguments["filters"]
    )
    assert "distillation" in plan.schedule.methods


def test_a_missing_or_endangered_model_is_refused(few, model, tmp_path):
    with pytest.raises(InputError, match="would be lost"):
        train(few(), out=model, source=model, overwrite=True, steps=1)
    with pytest.raises(InputError, match="give --teacher"):
        train(few("methods: {unannotated: distillation}"), out=tmp_path / "model", steps=1)


def test_a_source_lends_its_grid_only_to_scans_that_it_suits():
    source = plan_with(axes="SRA", spacing=(8, 1.5, 1.5), strides=((1, 1, 1), (1, 2, 2), (1, 2, 2)))
    alike = inherit_plan(plan_with(axes="RAS", spacing=(1.2, 1.2, 9), patch_size=(62, 50, 5)), source=source)
    assert (alike.preprocessing.axes, alike.preprocessing.spacing, alike.schedule.patch_size) == (
        "SRA",
        [8, 1.5, 1.5],
        [5, 48, 40],
    )
    other = inherit_plan(plan_with(spacing=(1, 1.1, 1.2)), source=source)
    assert (other.preprocessing.axes, other.preprocessing.spacing, other.network.arguments["strides"]) == (
        "SRA",
        [1.2, 1, 1.1],
        source.network.arguments["strides"],
    )
    thick = inherit_plan(plan_with(axes="ASR", spacing=(8, 1, 1)), source=Plan())
    assert (thick.preprocessing.axes, thick.preprocessing.spacing) == ("ASR", (8, 1, 1))


@pytest.mark.parametrize("role", ["source", "teacher"])
def test_thick_slices_stay_first_when_the_model_had_them_along_another_axis(role):
    coronal = plan_with(axes="ASR", spacing=(9, 1.4, 1.4), patch_size=(8, 64, 64))
    plan = inherit_plan(coronal, **{role: plan_with(axes="SRA", spacing=(8, 1.25, 1.25))})
    assert (plan.preprocessing.axes, plan.preprocessing.spacing, plan.schedule.patch_size) == (
        "ASR",
        [8, 1.25, 1.25],
        [8, 64, 64],
    )


def test_a_patch_does_not_outgrow_the_scans_on_a_teachers_coarser_grid():
    plan = inherit_plan(
        plan_with(patch_size=(64, 64, 64)), teacher=plan_with(axes="SRA", spacing=(8, 0.5, 2))
    )
    assert plan.schedule.patch_size == [8, 64, 32]


@pytest.mark.parametrize(
    ("methods", "models", "message"),
    [
        ([], {"source": Plan()}, "not planned for fine-tuning"),
        ([], {"teacher": Plan()}, "not planned to have a teacher"),
        (["fine_tuning"], {"source": plan_with(filters=(8, 8, 8))}, "its filters"),
        (["distillation"], {"teacher": plan_with(spacing=(2, 2, 2))}, "its spacing"),
        (
            ["distillation"],
            {"teacher": plan_with(class_names=("background", "liver"))},
            "no class 'foreground'",
        ),
    ],
)
def test_a_stored_plan_refuses_a_model_that_it_was_not_made_for(methods, models, message, tmp_path):
    plan = plan_with(methods=methods)
    ancestors = {role: Ancestor(other, torch.nn.Identity(), "") for role, other in models.items()}
    with pytest.raises(InputError, match=message):
        make_methods(None, TrainingBatches([], plan.classes, plan, tmp_path), tmp_path, **ancestors)


def test_the_corrections_of_an_adapted_model_are_not_dropped_silently(model, tmp_path):
    adapted = shutil.copytree(model, tmp_path / "adapted")
    write_plan(adapted, plan_with(Model(model).plan, corrections=[next(iter(CORRECTIONS))]))
    with pytest.warns(UserWarning, match="Only the network"):
        read_ancestor(adapted)


@pytest.mark.usefixtures("tiny")
def test_the_bundle_cli_repeats_a_distillation(few, model, tmp_path):
    root, path = tmp_path / "small", few()
    train(path, out=root, teacher=model, steps=2, device="cpu")
    first, options = weights(root), {"dataset_file": path, "teacher_dir": model, "overwrite": True}
    run(config_file=str(root / "configs/train.json"), bundle_root=root, device="cpu", **options)
    torch.testing.assert_close(weights(root), first, rtol=0, atol=0)


@pytest.mark.usefixtures("tiny")
def test_a_template_that_drops_the_planned_methods_is_refused(few, tmp_path):
    copy_template("scribble_unet", root := tmp_path / "old")
    options = {"dataset_file": few(), "steps": 1, "device": "cpu", "train#trainer#methods": []}
    with pytest.raises(RuntimeError) as refusal:
        run(config_file=str(root / "configs/train.json"), bundle_root=root, **options)
    assert "trainer has no `methods`" in str(refusal.value.__cause__)


def test_the_scans_of_validation_patients_do_not_turn_self_training_on(few):
    dataset = load_dataset(few(annotated=4))
    assert "self_training" not in make_plan(replace(dataset, validation=dataset.cases[4:])).schedule.methods


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({"source": plan_with(channels=2)}, "takes 2 image channels"),
        ({"teacher": plan_with(class_names=("background", "liver"))}, "no class 'foreground'"),
        ({"teacher": plan_with(window=(0, 400))}, "only one kind is CT"),
    ],
)
def test_an_unsuitable_model_is_refused(models, message):
    with pytest.raises(InputError, match=message):
        inherit_plan(Plan(), **models)
