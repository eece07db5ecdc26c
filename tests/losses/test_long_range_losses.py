import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup.losses.context import Context
from monai_weaksup.losses.long_range import DenseCRFLoss, KernelCutLoss, NormalizedCutLoss
from monai_weaksup.ops.long_range import LongRangeAffinity

LOSSES = [DenseCRFLoss, NormalizedCutLoss, KernelCutLoss]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def disc(size, radius=0.5):
    axis = (torch.arange(size) + 0.5) * 2 / size - 1
    return (axis[:, None] ** 2 + axis**2 < radius**2).float()[None, None]


def logits_of(foreground, confidence=20):
    return confidence * torch.cat([1 - foreground, foreground], 1)


@pytest.mark.parametrize("shape", [(7, 6), (3, 4, 5)])
@pytest.mark.parametrize(
    ("loss", "crf_weight", "cut_weight"),
    [(DenseCRFLoss, 1, 0), (NormalizedCutLoss, 0, 1), (KernelCutLoss, 1, 0.1)],
)
def test_value_and_gradient_match_the_formula_on_an_explicit_matrix(shape, loss, crf_weight, cut_weight):
    settings = {"sigma_mm": 2, "sigma_intensity": 0.3, "spacing": (1.5,) * len(shape)}
    image, mask = torch.rand(2, 1, *shape), torch.rand(2, 1, *shape) < 0.8
    logits = torch.randn(2, 3, *shape, dtype=torch.float64, requires_grad=True)
    identity = torch.eye(image[0].numel(), dtype=torch.float64).view(1, -1, *shape).expand(2, -1, *shape)
    matrices = LongRangeAffinity(image, mask=mask, **settings)(identity).flatten(2)
    expected = 0
    for w, p, valid in zip(matrices, logits.softmax(1).flatten(2), mask, strict=True):
        crf = (w * (1 - p.T @ p)).sum()
        cut = sum(k @ w @ (1 - k) / (k @ w.sum(1) + 1e-5 * w.sum()) for k in p) / 3
        expected += (crf_weight * crf + cut_weight * cut * valid.sum()) / mask.sum()

    result = loss(**settings)(logits, image, mask)

    torch.testing.assert_close(result, expected)
    torch.testing.assert_close(*(torch.autograd.grad(3 * value, logits) for value in (result, expected)))


@pytest.mark.parametrize("loss", LOSSES)
def test_a_boundary_on_the_image_edge_is_cheaper(loss):
    aligned, too_small = (loss()(logits_of(disc(48, radius)), disc(48)) for radius in (0.5, 0.35))
    assert aligned.abs() < 0.05 * too_small


@pytest.mark.parametrize("loss", LOSSES)
def test_does_not_depend_on_the_resolution(loss):
    coarse, fine = (
        loss().evaluate(Context(logits_of(disc(size, 0.3), 3), image=disc(size), spacing=(96 / size,) * 2))
        for size in (48, 192)
    )
    assert coarse.item() == pytest.approx(fine.item(), rel=0.05)


def test_an_absent_class_adds_nothing_to_the_normalised_cut():
    logits, image = torch.randn(1, 2, 16, 16), torch.rand(1, 1, 16, 16)
    with_absent = torch.cat([logits, torch.full_like(image, -1e4)], 1)
    torch.testing.assert_close(
        3 * NormalizedCutLoss()(with_absent, image), 2 * NormalizedCutLoss()(logits, image)
    )


@given(
    loss=st.sampled_from(LOSSES),
    shape=st.lists(st.integers(1, 9), min_size=2, max_size=3),
    confidence=st.sampled_from([0, 1, 1000]),
    valid=st.sampled_from([0, 0.1, 1]),
    dtype=st.sampled_from([torch.float16, torch.bfloat16, torch.float32]),
)
def test_is_bounded_with_a_finite_gradient(loss, shape, confidence, valid, dtype):
    logits = (confidence * torch.randn(2, 4, *shape)).to(dtype).requires_grad_()
    value = loss(sigma_mm=3)(logits, torch.rand(2, 1, *shape), torch.rand(2, 1, *shape) < valid)
    value.backward()
    assert value.dtype == torch.float32
    assert -0.01 < value < 1.1
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize(
    "setting", [{"sigma_mm": 0}, {"sigma_intensity": -1}, {"spacing": (1,)}, {"cut_weight": -1}]
)
def test_rejects_bad_settings_at_construction(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        KernelCutLoss(**setting)
