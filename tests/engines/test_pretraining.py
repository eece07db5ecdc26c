import numpy as np
import pytest
import torch
from monai.losses import ContrastiveLoss

from monai_weaksup.engines import ObjectiveTrainer
from monai_weaksup.engines.methods.pretraining import Inpainting, SimCLR
from monai_weaksup.losses import Objective, PartialCrossEntropyLoss
from monai_weaksup.plan import Plan
from plans import plan_with


def test_simclr_scores_pairs_of_views_as_monai_does():
    torch.manual_seed(0)
    task, features = SimCLR(Plan(), temperature=0.3), torch.randn(6, 64, 2, 2, 2)
    expected = ContrastiveLoss(0.3)(*task.head(features.mean((2, 3, 4))).chunk(2))
    torch.testing.assert_close(task.loss(features, {}, features), expected)


def test_simclr_puts_the_two_views_of_a_crop_half_a_batch_apart():
    images = torch.tensor([20.0, -20]).view(2, 1, 1, 1, 1).expand(2, 1, 16, 16, 16)
    first, second = SimCLR(Plan()).view(images, np.random.default_rng(0)).mean((1, 2, 3, 4)).chunk(2)
    assert torch.equal(first.sign(), second.sign())
    assert not torch.equal(first, second)


def test_inpainting_scores_only_the_holes_inside_the_scan():
    task, guide = Inpainting(Plan()), torch.rand(2, 1, 12, 12, 12) + 1
    torch.nn.init.zeros_(task.head.bias)
    shown, mask = task.view(guide, np.random.default_rng(0)), guide > 1.5
    assert (shown != guide).float().mean() == pytest.approx(0.5, abs=0.1)
    loss = task.loss(torch.zeros(2, 16, 12, 12, 12), {"guide": guide, "mask": mask}, shown)
    torch.testing.assert_close(loss, guide[(shown != guide) & mask].mean())


@pytest.mark.parametrize("task", [SimCLR, Inpainting])
def test_views_are_made_on_the_patches_device(task):
    images = torch.empty(2, 1, 16, 16, 16, device="meta")
    assert task(Plan()).view(images, np.random.default_rng(0)).is_meta


@pytest.mark.parametrize("task", [SimCLR, Inpainting])
def test_the_loss_on_unannotated_scans_moves_the_first_kernels(task):
    """Nothing is labelled and there is no weight decay, so nothing else can move them."""
    plan = plan_with(steps=3, filters=(4, 4, 4))
    network = plan.network.build(1, 2)
    kernels = network.input_block.conv1.conv.weight
    before, image = kernels.detach().clone(), torch.rand(2, 1, 16, 16, 16)
    patches = {"guide": image, "mask": torch.ones_like(image, dtype=torch.bool)}
    batch = {"image": torch.zeros_like(image), "label": torch.full(image.shape, -1), "unannotated": patches}
    ObjectiveTrainer(
        device="cpu",
        plan=plan,
        train_data_loader=[batch] * plan.schedule.steps,
        network=network,
        optimizer=torch.optim.SGD(network.parameters(), 1),
        objective=Objective({"strokes": PartialCrossEntropyLoss()}),
        methods=[task(plan)],
    ).run()
    assert not torch.equal(kernels, before)
