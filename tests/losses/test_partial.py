import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.losses import DiceLoss
from torch.nn import functional as F

from monai_weaksup.losses import PartialCrossEntropyLoss, PartialDiceLoss

LOSSES = [PartialCrossEntropyLoss, PartialDiceLoss]


def example(seed, spatial=(4, 5, 3), classes=3):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(2, classes, *spatial, generator=generator, requires_grad=True)
    return logits, torch.randint(-1, classes, (2, 1, *spatial), generator=generator)


@given(st.integers(0, 999), st.sampled_from([(5, 6), (4, 5, 3)]), st.integers(2, 5))
def test_cross_entropy_is_that_of_the_labelled_voxels_alone(seed, spatial, classes):
    logits, target = example(seed, spatial, classes)
    labelled = target[:, 0] >= 0
    expected = F.cross_entropy(logits.movedim(1, -1)[labelled], target[:, 0][labelled])
    torch.testing.assert_close(PartialCrossEntropyLoss()(logits, target), expected)


@given(st.integers(0, 999))
def test_dice_is_monais_with_its_ignore_index(seed):
    logits, target = example(seed)
    target = target.where(target >= 0, 255)
    options = {"batch": True, "smooth_nr": 1, "smooth_dr": 1, "ignore_index": 255}
    expected = DiceLoss(include_background=False, softmax=True, to_onehot_y=True, **options)(logits, target)
    torch.testing.assert_close(PartialDiceLoss(ignore_index=255)(logits, target.float()), expected)


@pytest.mark.parametrize("loss", LOSSES)
def test_one_hot_targets_equal_indices(loss):
    logits, target = example(0)
    one_hot = F.one_hot(target[:, 0] + 1)[..., 1:].movedim(-1, 1)
    torch.testing.assert_close(loss()(logits, one_hot), loss()(logits, target))


def test_soft_targets_match_torch():
    logits, _ = example(1)
    soft = torch.rand_like(logits).softmax(1)
    torch.testing.assert_close(PartialCrossEntropyLoss()(logits, soft), F.cross_entropy(logits, soft))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("nothing", [torch.full((2, 1, 4, 5, 3), -1), torch.zeros(2, 3, 4, 5, 3)])
def test_no_labels_give_a_differentiable_zero(loss, nothing):
    logits, _ = example(2)
    value = loss()(logits, nothing)
    value.backward()
    assert value == 0
    assert not logits.grad.any()


@pytest.mark.parametrize("loss", LOSSES)
def test_half_precision_sums_do_not_overflow(loss):
    logits, target = torch.zeros(1, 2, 64, 64, 64), torch.ones(1, 1, 64, 64, 64)
    torch.testing.assert_close(loss()(logits.half(), target), loss()(logits, target))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_target_of_another_shape_is_refused(loss):
    with pytest.raises(ValueError, match=r"got \(2, 3, 4, 5, 3\) and \(2, 4, 5, 3\)"):
        loss()(example(0)[0], torch.zeros(2, 4, 5, 3))
