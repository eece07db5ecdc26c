from contextlib import nullcontext

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.transforms import CutMix, CutOut, MixUp
from scipy import ndimage
from torch import nn

from monai_weaksup.engines import ObjectiveTrainer
from monai_weaksup.engines.methods.catalogue import RECIPES, Ancestor, Recipe, follow_recipe
from monai_weaksup.engines.methods.perturbations import CopyPaste, Deformation, Mixing, zoom
from monai_weaksup.engines.methods.teacher import Teacher
from monai_weaksup.losses import Context, Objective, PartialCrossEntropyLoss
from monai_weaksup.plan import Plan
from plans import plan_with

PLAN, THICK = Plan(), plan_with(spacing=(8, 1, 1))
PERTURBATIONS = [CopyPaste(), Deformation(PLAN), *map(Mixing, (CutMix, CutOut, MixUp))]


@pytest.mark.filterwarnings("error::UserWarning")
@given(st.sampled_from(PERTURBATIONS), st.integers(0, 999), st.integers(1, 3))
def test_a_perturbation_moves_image_and_target_alike_and_can_be_replayed(perturb, seed, count):
    torch.manual_seed(seed)
    own, annotated = torch.rand(2, count, 1, 6, 9, 7) * torch.tensor([1, 3]).view(2, 1, 1, 1)
    before = own.clone(), annotated.clone()
    first, second = (perturb(own, annotated, np.random.default_rng(seed)) for _ in range(2))
    assert first.shape == own.shape
    assert torch.equal(first, second)
    torch.testing.assert_close(first[:, 1], 3 * first[:, 0])
    torch.testing.assert_close((own, annotated), before)


def test_copy_paste_goes_both_ways_with_a_box_of_two_thirds():
    mixed = CopyPaste()(torch.zeros(20, 1, 6, 9, 12), torch.ones(20, 1, 6, 9, 12), np.random.default_rng(0))
    assert set(mixed.sum((1, 2, 3, 4)).tolist()) == {4 * 6 * 8, 6 * 9 * 12 - 4 * 6 * 8}


def test_thick_slices_are_never_blended():
    slices = torch.arange(1.0, 6).view(1, 1, 5, 1, 1).expand(8, 1, 5, 16, 16)
    bent = Deformation(THICK)(torch.cat([slices, torch.ones_like(slices)], 1), None, np.random.default_rng(0))
    torch.testing.assert_close(bent[:, :1], slices * bent[:, 1:], atol=1e-4, rtol=0)


def test_zoom_matches_scipy():
    image, centre = torch.rand(1, 1, 7, 10, 13), np.array([3, 4.5, 6])
    expected = ndimage.affine_transform(image[0, 0], np.full(3, 0.8), offset=0.2 * centre, order=1)
    np.testing.assert_allclose(zoom(image, 1.25, PLAN)[0, 0], expected, atol=1e-5)


def test_a_teacher_is_the_plain_mean_of_its_first_students_and_then_forgets():
    student = nn.Conv3d(1, 2, 1)
    teacher, seen = Teacher(student, PLAN, memory=0.75), []
    for step, value in enumerate([4.0, 8, 0, 4, 8], start=1):
        nn.init.constant_(student.bias, value)
        teacher.follow(student, step)
        seen.append(teacher.network.bias[0].item())
    assert seen == pytest.approx([4, 6, 4, 4, 5])


def test_a_teachers_classes_are_reordered_and_the_rest_is_background():
    network = nn.Conv3d(1, 4, 1)
    network.bias.data = torch.tensor([0.1, 0.2, 0.3, 0.4]).log()
    teacher = Teacher(network, PLAN, channels=[0, 3, 1], zooms=(0.8, 1, 1.2))
    expected = torch.tensor([0.4, 0.4, 0.2]).view(1, 3, 1, 1, 1).expand(1, 3, 6, 6, 6)
    torch.testing.assert_close(teacher(torch.zeros(1, 1, 6, 6, 6)), expected)


def train_on_background():
    plan, network = plan_with(steps=40), nn.Conv3d(1, 2, 1)
    network.bias.data = torch.tensor([9.0, 0])
    image, label = torch.rand(1, 1, 4, 4, 4), torch.zeros(1, 1, 4, 4, 4, dtype=torch.long)
    patches = {"image": image, "guide": image, "mask": image > 0.5}
    trainer = ObjectiveTrainer(
        device="cpu",
        plan=plan,
        train_data_loader=[{"image": image, "label": label, "propagated": label, "unannotated": patches}]
        * 40,
        network=network,
        optimizer=torch.optim.SGD(network.parameters(), 0.1),
        objective=Objective({"strokes": PartialCrossEntropyLoss()}),
        methods=[follow_recipe(Recipe(), network, plan)],
    )
    trainer.run()
    return trainer.state.output["terms"], patches["mask"].sum()


def test_pseudo_labels_are_counted_inside_the_scan_and_a_dead_class_is_named():
    with pytest.warns(UserWarning, match="no unannotated voxel was taken for 'foreground'"):
        logged, inside = train_on_background()
    assert (logged["pseudo-labels/background"], logged["pseudo-labels/foreground"]) == (inside, 0)


@pytest.mark.parametrize("name", RECIPES)
def test_the_loss_on_unannotated_scans_moves_the_weights_towards_the_teachers_class(name):
    """Nothing is labelled, and there is no weight decay or batch norm, so nothing else can move them."""
    plan, student, teacher = plan_with(steps=4), nn.Conv3d(1, 2, 1), nn.Conv3d(1, 2, 1)
    for parameter in (student.weight, student.bias, teacher.weight):
        nn.init.zeros_(parameter)
    teacher.bias.data = torch.tensor([0.0, 9])
    image, label = torch.rand(2, 1, 8, 8, 8), torch.full((2, 1, 8, 8, 8), -1)
    patches = {"image": image, "guide": image, "mask": torch.ones_like(label, dtype=torch.bool)}
    batch = {"image": image, "label": label, "propagated": label, "unannotated": patches}
    ObjectiveTrainer(
        device="cpu",
        plan=plan,
        train_data_loader=[batch] * plan.schedule.steps,
        network=student,
        optimizer=torch.optim.SGD(student.parameters(), 1),
        objective=Objective({"strokes": PartialCrossEntropyLoss()}),
        methods=[follow_recipe(RECIPES[name], student, plan, Ancestor(plan, teacher, ""))],
    ).run()
    assert student.bias[1] - student.bias[0] > 0.1


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_stays_on_its_device_and_reads_no_value_back(name, monkeypatch):
    monkeypatch.setattr("monai_weaksup.engines.methods.teacher.autocast", lambda *_: nullcontext())
    network = nn.Conv3d(1, 2, 1)
    method = follow_recipe(RECIPES[name], network, PLAN).to("meta")  # Its tensors have no values to read.
    image = torch.zeros(2, 1, 4, 4, 4, device="meta")
    patches = {"image": image, "guide": image, "mask": image > 0, "propagated": image.long()}
    batch = method.prepare(patches | {"unannotated": patches, "progress": 1, "rng": np.random.default_rng(0)})
    logits = network.to("meta")(batch["image"])
    assert method.score(Context(logits), batch, lambda context: (context.zero, {}))[0].is_meta
