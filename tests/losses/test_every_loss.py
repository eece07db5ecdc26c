"""What holds for every public loss: any layout will do, and the host never waits for the device."""

import contextlib
import dataclasses
import inspect

import pytest
import torch
from monai.data import MetaTensor
from torch.testing import assert_close

from monai_weaksup import losses
from monai_weaksup.losses import DESCRIPTORS, Boxes, Context, Objective, Term
from monai_weaksup.ops import bilateral_grid

TERMS = [
    kind
    for kind in (getattr(losses, name) for name in losses.__all__)
    if inspect.isclass(kind) and issubclass(kind, Term) and not inspect.isabstract(kind)
]
every_term = pytest.mark.parametrize("kind", TERMS)
both_ways = pytest.mark.parametrize("everything", [False, True])


def batch(kind, device, everything):
    """The least that all terms need, with bounds left on the host, or else every field there is."""
    torch.manual_seed(0)
    shape, numbers = (6, 9, 10), {"volume": 1, "surface": 1}
    logits, labels = torch.randn(2, 3, *shape), torch.randint(-1, 3, (2, 1, *shape))
    is_soft = everything or kind is losses.ConsistencyLoss
    fields = {
        "image": torch.rand(2, 1 + everything, *shape),
        "target": torch.rand_like(logits).softmax(1) * (labels >= 0) if is_soft else labels,
        "propagated": labels,
        "whole": torch.tensor([[True, True, False], [True] * 3]),
    }
    bounds = {name: torch.tensor([0.5, 0.6]).repeat(2, 3, numbers.get(name, 3), 1) for name in DESCRIPTORS}
    if everything:
        bounds = {name: table.to(device) for name, table in bounds.items()}
        fields |= {
            "mask": torch.rand(2, 1, *shape) > 0.05,
            "unknown": torch.tensor([[False, False, True], [False] * 3]),
            "trust": torch.tensor([1, 0.2]),
            "affine": torch.eye(4) + 0.2 * torch.rand(2, 4, 4),
        }
    boxes = Boxes.from_corners(
        item=[0, 1, 1],
        channel=[1, 2, 2],
        start=[[0, 1, 2], [3, 3, 3], [20] * 3],
        stop=[[6, 8, 9], [9] * 3, [25] * 3],
        fill=(0.5, 0.6),
    )
    fields = {name: tensor.to(device) for name, tensor in fields.items()}
    return Context(
        logits.to(device).requires_grad_(), bounds=bounds, boxes=boxes, spacing=(3, 2, 2), **fields
    )


def with_gradient(kind, context):
    loss, _ = Objective({"term": kind()})(context)
    return loss, torch.autograd.grad(loss, context.logits)[0]


@contextlib.contextmanager
def waiting_is_an_error():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@every_term
@both_ways
def test_no_value_is_read_back(kind, everything):
    """Tensors on the meta device hold no values, so reading one raises."""
    context = batch(kind, "meta", everything)
    assert with_gradient(kind, context)[1].shape == context.logits.shape


@every_term
def test_channels_last_meta_tensors_under_autocast_change_nothing(kind):
    plain = batch(kind, "cpu", everything=True)
    fields = {name: getattr(plain, name).detach() for name in ("logits", "image", "mask")}
    fields = {
        name: MetaTensor(tensor.contiguous(memory_format=torch.channels_last_3d))
        for name, tensor in fields.items()
    }
    context = dataclasses.replace(plain, **fields)
    context.logits.requires_grad_()
    with torch.autocast("cpu"):
        loss = kind().evaluate(context)
    result = [torch.as_tensor(tensor) for tensor in (loss, *torch.autograd.grad(loss, context.logits))]
    assert_close(result, with_gradient(kind, plain), rtol=1e-4, atol=1e-6)


@every_term
@both_ways
@pytest.mark.gpu
def test_a_gpu_gives_the_cpus_result_without_waiting(kind, everything):
    with_gradient(kind, batch(kind, "cuda", everything))  # Compiles the kernels.
    bilateral_grid._spatial_axis.cache_clear()  # A new shape must not wait either.
    context = batch(kind, "cuda", everything)
    with waiting_is_an_error():
        loss, gradient = with_gradient(kind, context)
    expected, slope = with_gradient(kind, batch(kind, "cpu", everything))
    tolerance = 0.03 if issubclass(kind, losses.long_range.LongRangePairwiseLoss) else 1e-4
    assert_close(loss.cpu(), expected, rtol=tolerance, atol=0)
    assert (gradient.cpu() - slope).norm() <= tolerance * slope.norm()


@pytest.mark.gpu
def test_plain_arguments_and_pseudo_labels_need_no_waiting():
    logits, volumes = torch.zeros(2, 2, 8, 8, device="cuda"), torch.tensor([[0, torch.inf], [0.01, 0.02]])
    labeller = losses.PseudoLabeller(2, temperature=0.5).cuda()
    with waiting_is_an_error():
        results = [
            losses.ConstraintLoss()(logits, {"volume": volumes}, whole=True),
            losses.ClassRatioLoss()(logits, volumes),
            losses.ImpliedBackgroundLoss()(logits, logits[:, :1] == 0),
            labeller(logits.softmax(1)).sum(),
        ]
    assert all(result > 0 for result in results)
