import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import entropy

from monai_weaksup.losses import BalancedEntropyLoss, ClassRatioLoss, Context


def draw(seed, *shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


@given(st.integers(0, 1000))
def test_balanced_entropy_weights_each_class_by_its_inverse_size(seed):
    logits = 3 * draw(seed, 1, 3, 9, 7)
    p = softmax(logits.numpy()[0].reshape(3, -1), axis=0)
    weights = 1 / p.sum(1) / (1 / p.sum(1)).sum()
    assert BalancedEntropyLoss()(logits).item() == pytest.approx(-(weights @ (p * np.log(p))).mean())


def test_a_class_that_is_nowhere_does_not_take_all_the_weight():
    logits = draw(0, 1, 3, 8, 8)
    logits[:, 2] = -50
    torch.testing.assert_close(BalancedEntropyLoss()(logits), BalancedEntropyLoss()(logits[:, :2]))


def test_masked_voxels_do_not_count():
    logits, mask = draw(1, 1, 2, 6, 8), torch.arange(8).expand(1, 1, 6, 8) < 5
    bounds = torch.tensor([[0, torch.inf], [0.001, 0.002]])
    torch.testing.assert_close(BalancedEntropyLoss()(logits, mask), BalancedEntropyLoss()(logits[..., :5]))
    torch.testing.assert_close(
        ClassRatioLoss()(logits, bounds, mask), ClassRatioLoss()(logits[..., :5], bounds)
    )


@given(st.integers(0, 1000))
def test_equal_bounds_give_the_published_divergence(seed):
    logits, prior = draw(seed, 1, 3, 5, 10, 10), np.array([0.7, 0.1, 0.2])  # 2 mm^3 a voxel, so 1 mL.
    shares = softmax(logits.numpy()[0], axis=0).mean((1, 2, 3))
    loss = ClassRatioLoss(spacing=(2, 1, 1))(logits, torch.tensor(prior)[:, None].expand(3, 2))
    assert loss.item() == pytest.approx(entropy(shares, prior))


@pytest.mark.parametrize(
    ("bounds", "whole", "direction"),
    [((1, 2), True, -1), ((3, 5), True, 0), ((6, 7), True, 1), ((6, 7), False, 0)],
)
def test_a_volume_is_pushed_only_into_its_range(bounds, whole, direction):
    logits = torch.zeros(1, 2, 20, 20, 20, dtype=torch.float64, requires_grad=True)  # 4 mL of each class.
    context = Context(
        logits, bounds={"volume": torch.tensor([[0, 0], bounds])}, whole=torch.full((1, 2), whole)
    )
    ClassRatioLoss().evaluate(context).backward()
    assert np.sign(-logits.grad[:, 1].sum().round(decimals=9).item()) == direction
