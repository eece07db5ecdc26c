import pytest
import torch
from torch import nn

from monai_weaksup.engines import ObjectiveTrainer
from monai_weaksup.losses import Objective, PartialCrossEntropyLoss
from monai_weaksup.ops.devices import fastest_precision
from plans import plan_with

pytestmark = pytest.mark.skipif(
    fastest_precision(torch.device("cpu")) != "bfloat16",
    reason="needs a processor with bfloat16: any other trains in float32, whatever the plan says",
)


def gradient(depth, precision):
    torch.manual_seed(0)
    network, image = nn.Conv3d(8, 8, 3, padding=1), torch.randn(3, 8, depth, 32, 40)
    ObjectiveTrainer(
        device="cpu",
        plan=plan_with(steps=1, precision=precision, kernel_sizes=[[3, 3, 3]], strides=[[1, 1, 1]]),
        train_data_loader=[{"image": image, "label": image.argmax(1, keepdim=True)}],
        network=network,
        optimizer=torch.optim.SGD(network.parameters(), 0.1),
        objective=Objective({"strokes": PartialCrossEntropyLoss()}),
    ).run()
    return network.weight.grad


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_a_feature_map_of_few_slices_gets_the_right_gradient_in_bfloat16(depth):
    exact = gradient(depth, "float32")
    assert (gradient(depth, "bfloat16") - exact).norm() < 0.05 * exact.norm()
