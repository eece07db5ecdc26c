import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup.losses import ConstraintLoss, Descriptor, LogBarrier, QuadraticPenalty

INF = math.inf


def bar(classes=2):
    """Logits of class 1 on 10 x 4 x 5 voxels, centred on (6.5, 3.5, 4), and of class 2 on half as many."""
    labels = torch.zeros(1, 16, 12, 12, dtype=torch.long)
    labels[:, 2:12, 2:6, 2:7] = 1
    labels[:, 2:7, 7:11, 2:7] = 2 * (classes > 2)
    return 40.0 * torch.nn.functional.one_hot(labels, classes).movedim(-1, 1)


def bound(name, low, high, component=0, classes=2):
    numbers = {"volume": 1, "surface": 1, "ratio": classes}.get(name, 3)
    table = torch.tensor([-INF, INF]).repeat(1, classes, numbers, 1)
    table[0, 1, component] = torch.tensor([low, high])
    return {name: table}


@pytest.mark.parametrize(
    ("bounds", "z"),
    [
        (bound("volume", 0.19, 0.21), 0),
        (bound("volume", 0.4, 0.5), math.log(2)),
        (bound("volume", 0, 0.05), math.log(4)),
        (bound("centroid", 7.5, 9), 1 / (10 / 12**0.5)),
        (bound("centroid", -INF, -2, component=2), 6 / (5 / 12**0.5)),
        (bound("spread", 0, 2 / 12**0.5, component=1), math.log(2)),
        (bound("axes", 15 / 12**0.5, INF, component=1), math.log(3)),
        (bound("correlation", 0.3, 1), 0.3),
    ],
)
def test_the_cost_is_the_squared_relative_error(bounds, z):
    assert ConstraintLoss()(bar(), bounds, whole=True).item() == pytest.approx(z**2, abs=1e-5)


@given(st.floats(0.1, 30))
def test_one_weight_serves_any_size(mm):
    true_ml = 0.2 * mm**3
    loss = ConstraintLoss(spacing=(mm,) * 3)(bar(), bound("volume", 2 * true_ml, 3 * true_ml), whole=True)
    assert loss.item() == pytest.approx(math.log(2) ** 2, rel=1e-3)


def test_a_ratio_needs_both_classes_whole():
    logits, bounds = bar(3), bound("ratio", 0, 1, component=2, classes=3)
    assert ConstraintLoss()(logits, bounds, whole=True).item() == pytest.approx(math.log(2) ** 2 / 2)
    assert ConstraintLoss()(logits, bounds, whole=torch.tensor([[True, True, False]])) == 0


@pytest.mark.parametrize("penalty", [QuadraticPenalty(), LogBarrier()])
def test_a_patch_answers_only_for_upper_bounds_on_amounts(penalty):
    loss = ConstraintLoss(penalty)
    for bounds in (bound("volume", 5, 6), bound("centroid", 50, 60), bound("spread", 0, 0.1)):
        assert loss(bar(), bounds, whole=False) == 0
    for bounds in (bound("volume", 0, 0.1), bound("surface", 0, 50), bound("volume", 0, 0)):
        assert loss(bar(), bounds, whole=False) > 0.3


def test_padding_has_no_volume():
    mask = torch.ones(1, 1, 16, 12, 12, dtype=torch.bool)
    mask[:, :, 7:] = False
    assert ConstraintLoss()(bar(), bound("volume", 0.099, 0.101), whole=True, mask=mask) == 0


@pytest.mark.parametrize("penalty", [QuadraticPenalty(), LogBarrier()])
def test_descent_meets_all_bounds_at_once(penalty):
    logits = torch.zeros(1, 2, 12, 12, requires_grad=True)
    wanted = {"volume": torch.tensor([[-INF, INF], [0.018, 0.022]])}
    wanted["centroid"] = torch.tensor([[[[-INF, INF]] * 2, [[2.5, 3.5], [7.5, 8.5]]]])
    optimiser = torch.optim.Adam([logits], 0.1)
    for step in range(150):
        optimiser.zero_grad()
        ConstraintLoss(penalty)(logits, wanted, whole=True, progress=step / 150).backward()
        optimiser.step()
    p = logits.detach().softmax(1)[0, 1]
    assert 17 < p.sum() < 23
    assert (p.sum(1) @ torch.arange(12.0) / p.sum()).item() == pytest.approx(3, abs=0.6)


@pytest.mark.parametrize("name", ["volume", "surface", "centroid", "spread", "correlation", "axes", "ratio"])
@pytest.mark.parametrize("penalty", [QuadraticPenalty(), LogBarrier()])
def test_a_vanished_class_in_half_precision_has_finite_gradients(name, penalty):
    logits = torch.zeros(1, 2, 6, 6, 6, dtype=torch.float16)
    logits[:, 0] = 200
    loss = ConstraintLoss(penalty)(logits.requires_grad_(), bound(name, 0.5, 0.6), whole=True)
    loss.backward()
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


def test_own_descriptors_combine_with_any_penalty():
    peak = Descriptor(lambda context: context.probabilities.flatten(2).amax(2, keepdim=True))
    loss = ConstraintLoss(lambda z, _: z.relu(), descriptors={"peak": peak})
    bounds = {"peak": torch.tensor([[0, INF], [0, 0.5]])}
    assert loss(bar(), bounds, whole=True).item() == pytest.approx(math.log(2))
    with pytest.raises(ValueError, match="'peak', but the descriptors are"):
        ConstraintLoss()(bar(), bounds, whole=True)


@given(st.floats(0, 2))
def test_the_barrier_is_smooth_and_its_slope_is_capped(progress):
    barrier, t = LogBarrier(2, 50), 2 * 25 ** min(progress, 1)
    z = torch.tensor([-1, -1.0001 / t**2, -0.9999 / t**2, 0, 1e6], dtype=torch.double, requires_grad=True)
    cost = barrier(z, progress)
    cost.sum().backward()
    assert cost[0] == 0
    assert cost[1].item() == pytest.approx(cost[2].item(), abs=1e-3)
    assert z.grad.tolist() == pytest.approx([1 / t, t, t, t, t], rel=1e-3)
