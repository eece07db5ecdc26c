import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup.losses import (
    Context,
    ImpliedBackgroundLoss,
    PartialCrossEntropyLoss,
    PartialDiceLoss,
    PropagatedLabelLoss,
)


@given(st.integers(0, 999))
def test_implied_background_accepts_the_unknown_classes(seed):
    torch.manual_seed(seed)
    logits, implied = torch.randn(2, 4, 5, 6), torch.rand(2, 1, 5, 6) < 0.5
    unknown = torch.tensor([[False, False, True, True], [False] * 4])
    p = logits.softmax(1)
    allowed = torch.stack([p[0, [0, 2, 3]].sum(0), p[1, 0]])
    expected = -allowed[implied[:, 0]].log().mean()
    torch.testing.assert_close(ImpliedBackgroundLoss()(logits, implied, unknown), expected)


@pytest.mark.parametrize("unknown", [None, torch.zeros(2, 3, dtype=torch.bool)])
def test_without_unknown_classes_it_is_cross_entropy_plus_dice(unknown):
    torch.manual_seed(0)
    logits, labels = torch.randn(2, 3, 4, 4, 4), torch.randint(-1, 3, (2, 1, 4, 4, 4))
    expected = PartialCrossEntropyLoss()(logits, labels) + PartialDiceLoss()(logits, labels)
    torch.testing.assert_close(PropagatedLabelLoss()(logits, labels, unknown), expected)


def test_a_class_left_out_of_a_case_is_never_pushed_down():
    torch.manual_seed(0)
    logits, labels = torch.randn(1, 3, 8, 8, requires_grad=True), torch.randint(-1, 2, (1, 1, 8, 8))
    PropagatedLabelLoss()(logits, labels, torch.tensor([[False, False, True]])).backward()
    assert logits.grad.isfinite().all()
    assert (logits.grad[:, 2] <= 1e-9).all()


def test_predicting_the_left_out_class_costs_nothing():
    logits = torch.tensor([0.0, 0.0, 30.0]).view(1, 3, 1, 1).expand(1, 3, 4, 4)
    background = torch.zeros(1, 1, 4, 4, dtype=torch.long)
    assert PropagatedLabelLoss()(logits, background, torch.tensor([[False, False, True]])) < 1e-6
    assert PropagatedLabelLoss()(logits, background) > 29


@pytest.mark.parametrize(("progress", "weight"), [(0.1, 1), (0.35, 0.6), (0.9, 0.2)])
def test_each_item_fades_to_its_own_trust(progress, weight):
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, 3, 5, 5, generator=generator)
    labels = torch.randint(-1, 3, (2, 1, 5, 5), generator=generator)
    loss = PropagatedLabelLoss()
    context = Context(logits, propagated=labels, trust=torch.tensor([1, 0.2]), progress=progress)
    expected = (loss(logits[:1], labels[:1]) + weight * loss(logits[1:], labels[1:])) / 2
    torch.testing.assert_close(loss.evaluate(context), expected)


def test_items_of_equal_trust_are_scored_together():
    torch.manual_seed(0)
    logits, labels = torch.randn(3, 3, 5, 5), torch.randint(-1, 3, (3, 1, 5, 5))
    loss = PropagatedLabelLoss()
    context = Context(logits, propagated=labels, trust=torch.tensor([0.2, 1, 0.2]))
    expected = (loss(logits[1:2], labels[1:2]) + 2 * 0.2 * loss(logits[::2], labels[::2])) / 3
    torch.testing.assert_close(loss.evaluate(context), expected)
