import pytest
import torch
from torch.nn.functional import cross_entropy, one_hot
from torch.testing import assert_close

from monai_weaksup.losses.self_labelling import SelfLabellingLoss


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return (
        torch.randn(2, 3, 5, 6, requires_grad=True),
        torch.rand(2, 1, 5, 6),
        torch.randint(-1, 3, (2, 1, 5, 6)),
    )


def test_a_full_mask_makes_it_cross_entropy(batch):
    logits, image, target = batch
    target = target.clamp(min=0)
    assert_close(SelfLabellingLoss()(logits, image, target=target), cross_entropy(logits, target[:, 0]))


def test_one_update_on_two_voxels_matches_the_formula():
    logits = torch.tensor([[1.0, -1.0], [0.0, 0.5]]).view(1, 2, 1, 2).requires_grad_()
    loss = SelfLabellingLoss(strength=4, iterations=1, damping=0.25, radius_mm=1, spacing=(2, 1))
    loss(logits, torch.zeros(1, 1, 1, 2)).backward()
    p = logits.detach().softmax(1)
    q = 0.25 * p + 0.75 * (p.log() + 4 * 0.5 * p.flip(3)).softmax(1)
    assert_close(logits.grad, (p - q) / 2)


def test_indices_and_probabilities_are_the_same_target(batch):
    logits, image, target = batch
    soft = one_hot(target[:, 0] + 1, 4).movedim(-1, 1)[:, 1:].float()
    loss = SelfLabellingLoss()
    assert loss(logits, image, target=target) == loss(logits, image, target=soft)
    assert loss(logits, image, target=torch.full_like(target, -1)) == loss(logits, image)


def test_a_target_off_the_grid_is_named(batch):
    logits, image, target = batch
    with pytest.raises(ValueError, match="`target` must be"):
        SelfLabellingLoss()(logits, image, target=target[:, 0])


def test_training_grows_two_strokes_into_their_regions():
    torch.manual_seed(0)
    truth = torch.zeros(1, 1, 16, 16, dtype=torch.long)
    truth[..., 3:12, 5:13] = 1
    image = truth + 0.05 * torch.randn(truth.shape)
    target = torch.full_like(truth, -1)
    target[..., 7, 7:11], target[..., 14, 2:14] = 1, 0
    logits = torch.zeros(1, 2, 16, 16, requires_grad=True)
    optimiser, loss = torch.optim.SGD([logits], lr=256), SelfLabellingLoss(radius_mm=2, sigma_intensity=0.2)
    for _ in range(20):
        optimiser.zero_grad()
        loss(logits, image, target=target).backward()
        optimiser.step()
    assert torch.equal(logits.argmax(1, keepdim=True), truth)


def test_solver_settings_are_checked_at_construction():
    with pytest.raises(ValueError, match="`damping` must"):
        SelfLabellingLoss(damping=1)
