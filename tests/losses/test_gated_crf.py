"""The two Potts losses, and what every loss on the local affinity has in common."""

import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from torch.testing import assert_close

from monai_weaksup.losses.context import Context
from monai_weaksup.losses.gated_crf import GatedCRFLoss, LaplacianLoss
from monai_weaksup.losses.self_labelling import SelfLabellingLoss

SETTINGS = {"radius_mm": 2, "sigma_mm": 1.5, "sigma_intensity": 0.4}
PAIR_COSTS = {
    GatedCRFLoss: lambda p, q: 1 - (p * q).sum(1),
    LaplacianLoss: lambda p, q: (p - q).square().sum(1) / 2,
}
every_loss = pytest.mark.parametrize("loss_type", [GatedCRFLoss, LaplacianLoss, SelfLabellingLoss])
potts_losses = pytest.mark.parametrize("loss_type", PAIR_COSTS)


def random_batch(shape=(4, 5, 6), seed=0):
    torch.manual_seed(seed)
    logits = 2 * torch.randn(2, 3, *shape)
    return logits.requires_grad_(), torch.rand(2, 1, *shape), torch.rand(2, 1, *shape) > 0.2


def with_gradient(loss, logits):
    return loss, torch.autograd.grad(0.7 * loss, logits)[0]


def by_definition(pair_cost, logits, image, mask, spacing):
    """The formula under `SETTINGS`, with the image moved past itself one offset at a time."""
    axes, margin = tuple(range(2, logits.ndim)), [2, 2] * len(spacing)
    p, image, mask = (torch.nn.functional.pad(t.double(), margin) for t in (logits.softmax(1), image, mask))
    energy = normaliser = 0
    for offset in itertools.product(*(range(-int(2 // size), int(2 // size) + 1) for size in spacing)):
        if any(offset):
            g = math.exp(
                -sum((d * size) ** 2 for d, size in zip(offset, spacing, strict=True)) / (2 * 1.5**2)
            )
            w = g * torch.exp(-((image - image.roll(offset, axes)) ** 2) / (2 * 0.4**2))
            energy += ((w * mask * mask.roll(offset, axes))[:, 0] * pair_cost(p, p.roll(offset, axes))).sum()
            normaliser += g
    return (energy / normaliser / mask.sum().clamp(min=1)).float()


@potts_losses
@given(
    spacing=st.sampled_from([(1, 1), (2, 1), (5, 1, 1), (1, 1.5, 2)]),
    sizes=st.lists(st.integers(1, 6), min_size=3, max_size=3),
    masked=st.booleans(),
)
def test_value_and_gradient_follow_the_definition(loss_type, spacing, sizes, masked):
    logits, image, mask = random_batch(sizes[: len(spacing)])
    loss = loss_type(**SETTINGS, spacing=spacing)(logits, image, mask if masked else None)
    expected = by_definition(PAIR_COSTS[loss_type], logits, image, mask | (not masked), spacing)
    assert_close(with_gradient(loss, logits), with_gradient(expected, logits), rtol=1e-4, atol=1e-7)


@potts_losses
def test_gradient_matches_finite_differences(loss_type):
    logits, image, mask = random_batch((3, 4))
    assert torch.autograd.gradcheck(lambda x: loss_type(**SETTINGS)(x, image, mask), logits.double())


@given(seed=st.integers(0, 1000))
def test_the_two_losses_agree_on_hard_labels_and_are_ordered_on_soft_ones(seed):
    logits, image, _ = random_batch(seed=seed)
    bilinear, quadratic = GatedCRFLoss(**SETTINGS), LaplacianLoss(**SETTINGS)
    assert 0 < quadratic(logits, image) < bilinear(logits, image) < 1
    assert_close(quadratic(1e6 * logits, image), bilinear(1e6 * logits, image))


@potts_losses
def test_a_boundary_is_free_on_an_image_edge_and_costly_beside_it(loss_type):
    image = (torch.arange(12) >= 6).float().expand(1, 1, 8, 12)
    logits = 50 * torch.cat([image, 1 - image], 1)
    assert loss_type()(logits, image) < 1e-6
    assert loss_type()(logits.roll(2, 3), image) > 0.01


def test_gradient_is_proportional_to_pymics_away_from_the_borders():
    peer = pytest.importorskip("pymic.loss.seg.gatedcrf").GatedCRFLoss()
    logits, image, _ = random_batch((24, 24))
    kernels = [{"weight": 1, "xy": 6, "rgb": 0.1}]
    theirs = peer(logits.softmax(1), kernels, 5, {"rgb": image.clone()}, 24, 24)["loss"]
    normaliser = sum(math.exp(-(y * y + x * x) / 72) for y in range(-5, 6) for x in range(-5, 6)) - 1
    ours, theirs = (with_gradient(loss, logits)[1] for loss in (GatedCRFLoss()(logits, image), theirs))
    assert_close(normaliser * ours[..., 5:-5, 5:-5], theirs[..., 5:-5, 5:-5], rtol=1e-3, atol=1e-7)


@every_loss
def test_masked_padding_changes_nothing(loss_type):
    logits, image, _ = random_batch()
    padded = [torch.nn.functional.pad(t, (1, 2, 3, 0)) for t in (logits, image, torch.ones_like(image))]
    loss = loss_type(**SETTINGS)
    assert_close(with_gradient(loss(*padded), logits), with_gradient(loss(logits, image), logits))


@every_loss
def test_an_empty_mask_gives_a_differentiable_zero(loss_type):
    logits, image, mask = random_batch()
    loss, gradient = with_gradient(loss_type()(logits, image, torch.zeros_like(mask)), logits)
    assert loss == 0
    assert not gradient.any()


@every_loss
def test_spacing_is_the_losss_own_or_the_contexts_or_one(loss_type):
    logits, image, _ = random_batch()
    context = Context(logits, image=image, spacing=(5, 1, 2))
    assert loss_type().evaluate(context) == loss_type(spacing=(5, 1, 2))(logits, image)
    assert loss_type(spacing=(1, 1, 1)).evaluate(context) == loss_type()(logits, image)
    assert loss_type().evaluate(context) != loss_type()(logits, image)


@every_loss
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_channels_last_bfloat16_meta_tensors_work_under_autocast(loss_type, device):
    logits, image, mask = random_batch()
    half = logits.to(device, torch.bfloat16, memory_format=torch.channels_last_3d)
    with torch.autocast(device, torch.bfloat16):
        loss = loss_type(**SETTINGS)(MetaTensor(half), MetaTensor(image.to(device)), mask.to(device))
    expected = loss_type(**SETTINGS)(half.float().cpu(), image, mask)
    assert_close(torch.as_tensor(loss).cpu(), expected)
    assert_close(with_gradient(loss, logits)[1], with_gradient(expected, logits)[1], rtol=1e-2, atol=1e-7)


@every_loss
def test_the_loss_compiles_to_one_graph(loss_type):
    logits, image, mask = random_batch()
    loss = loss_type(**SETTINGS)
    torch.compiler.reset()
    expected = with_gradient(loss(logits, image, mask), logits)
    one_graph = torch.compile(loss, fullgraph=True, backend="aot_eager")
    assert_close(with_gradient(one_graph(logits, image, mask), logits), expected)


@every_loss
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"radius_mm": 1, "spacing": (2, 2)}, "window is empty"),
        ({"sigma_intensity": 0}, "`sigma_intensity` must be positive"),
        ({"spacing": (1,)}, "`spacing` must be two or three"),
    ],
)
def test_bad_settings_are_refused_at_construction(loss_type, settings, message):
    with pytest.raises(ValueError, match=message):
        loss_type(**settings)


@every_loss
def test_bad_inputs_are_named(loss_type):
    logits, image, _ = random_batch()
    with pytest.raises(ValueError, match="needs `image`"):
        loss_type().evaluate(Context(logits))
    with pytest.raises(ValueError, match="at least two classes"):
        loss_type()(logits[:, :1], image)
    with pytest.raises(ValueError, match="`logits` must be"):
        loss_type()(logits[..., 1:], image)
