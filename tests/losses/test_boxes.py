import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from monai_weaksup.losses import Boxes, BoxLoss
from monai_weaksup.ops.boxes import place_box


def logits_of(labels, classes=2):
    return 30.0 * torch.nn.functional.one_hot(torch.as_tensor(labels).long(), classes).movedim(-1, 0)[None]


def square(*spans, size=32):
    labels = torch.zeros(size, size)
    for rows, columns in spans:
        labels[slice(*rows), slice(*columns)] = 1
    return logits_of(labels)


def one_box(start=(4, 4), stop=(16, 16), **options):
    return Boxes.from_corners(item=[0], channel=[1], start=[start], stop=[stop], **options)


def random_box(seed):
    rng = np.random.default_rng(seed)
    edges = Rotation.random(random_state=seed).as_matrix() * rng.uniform(7, 14, 3)
    affine = from_matvec(edges, rng.uniform(-2, 26, 3) - edges.sum(1) / 2)
    return affine, apply_affine(np.linalg.inv(affine), np.moveaxis(np.indices((24,) * 3), 0, -1)) - 0.5


@given(st.integers(0, 999))
def test_a_placed_box_has_the_voxels_that_brute_force_finds(seed):
    affine, position = random_box(seed)
    box, found = place_box(affine, (24,) * 3), np.zeros((24,) * 3, bool)
    found[box.window] = box.inside
    distance = np.abs(position).max(-1)
    assert found[distance < 0.499].all()
    assert not found[distance > 0.501].any()


@given(st.integers(0, 999))
def test_an_ellipsoid_costs_nothing_in_its_rotated_and_cropped_box(seed):
    affine, position = random_box(seed)
    boxes = Boxes(
        torch.tensor([0]), torch.tensor([1]), torch.tensor(affine)[None], torch.tensor([[0.45, 0.6]])
    )
    assert BoxLoss()(logits_of(np.linalg.norm(position, axis=-1) < 0.5), boxes) < 1e-6


def test_each_fault_has_its_cost():
    assert BoxLoss()(square(((4, 16), (4, 16))), one_box()) < 1e-6
    stray = square(((4, 16), (4, 16)), ((20, 21), (20, 22)))
    assert BoxLoss()(stray, one_box()).item() == pytest.approx(2 * 30 / 32**2)
    short = square(((4, 13), (4, 16)))  # One of eight slabs is empty.
    assert BoxLoss()(short, one_box()).item() == pytest.approx((30 + math.log(0.5)) ** 2 / 8)
    full, cross = square(((4, 16), (4, 16))), square(((4, 16), (9, 10)), ((9, 10), (4, 16)))
    assert BoxLoss()(full, one_box(fill=(0, 0.5))).item() == pytest.approx(math.log(2) ** 2)
    assert BoxLoss()(cross, one_box(fill=(0.5, 1))).item() == pytest.approx(math.log(72 / 23) ** 2)


def test_a_box_that_leaves_the_patch_may_be_empty_there():
    assert BoxLoss()(square(), one_box((20, 20), (40, 40), fill=(0.5, 0.9))) < 1e-6


def test_overlapping_boxes_do_not_count_each_others_filling():
    boxes = Boxes.from_corners(
        item=[0, 0], channel=[1, 1], start=[[4, 4], [6, 6]], stop=[[16, 16], [15, 15]], fill=(0.1, 0.5)
    )
    assert BoxLoss()(square(((4, 16), (4, 16))), boxes) < 1e-6


def test_a_class_without_a_box_may_be_anywhere_and_padding_is_free():
    labels = torch.full((32, 32), 2)
    labels[4:16, 4:16], labels[30:] = 1, 1
    mask = (torch.arange(32) < 30).view(1, 1, 32, 1).expand(1, 1, 32, 32)
    assert BoxLoss()(logits_of(labels, 3), one_box(), mask) < 1e-6
    assert BoxLoss()(logits_of(labels, 3), one_box()) > 1


def test_descent_empties_the_outside_and_reaches_every_side():
    logits = torch.zeros(1, 2, 20, 20)
    logits[:, 0] = 2 + 0.1 * torch.randn(20, 20, generator=torch.Generator().manual_seed(0))
    optimiser = torch.optim.Adam([logits.requires_grad_()], 0.1)
    for _ in range(60):
        optimiser.zero_grad()
        BoxLoss()(logits, one_box(fill=(0.6, 0.9))).backward()
        optimiser.step()
    found = logits.argmax(1)[0]
    assert found.sum() == found[4:16, 4:16].sum() > 72
    assert found[4:16].any(1).all()
