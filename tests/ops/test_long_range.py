import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup.ops.long_range import LongRangeAffinity


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def blobs(batch, channels, shape):
    coarse = torch.randn(batch, channels, *(4,) * len(shape))
    smooth = torch.nn.functional.interpolate(
        coarse, shape, mode="bilinear" if len(shape) == 2 else "trilinear"
    )
    return smooth + 0.1 * torch.randn_like(smooth)


def build(image, **changes):
    settings = {"spacing": (1,) * (image.ndim - 2), "sigma_mm": 6, "sigma_intensity": 0.3}
    return LongRangeAffinity(image, **settings | changes)


def all_pairs(image, x, spacing, sigma_mm, mask):
    position = torch.cartesian_prod(
        *(torch.arange(n) * float(s) for n, s in zip(x.shape[2:], spacing, strict=True))
    )
    total = np.prod([np.exp(-0.5 * (np.arange(-9999, 10000) * s / sigma_mm) ** 2).sum() for s in spacing])
    features = torch.cat([position.expand(len(x), -1, -1) / sigma_mm, image.flatten(2).mT / 0.3], 2)
    matrix = torch.exp(-0.5 * torch.cdist(features, features) ** 2) / total
    return ((x * mask).flatten(2) @ matrix).view_as(x) * mask


def relative_error(result, expected):
    return (result - expected).norm() / expected.norm()


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("shape", "spacing", "sigma_mm"),
    [
        ((41, 37), (1, 1), 8),
        ((41, 37), (0.7, 1.3), 5),
        ((30, 30), (1, 1), 0.8),
        ((30, 30), (1, 1), 500),
        ((13, 12, 11), (1, 1, 1), 4),
        ((4, 21, 20), (10, 1.5, 1.5), 12),
        ((25, 25, 1), (1, 1, 3), 6),
    ],
)
def test_is_close_to_the_all_pairs_matrix(shape, spacing, sigma_mm, masked):
    image, x = blobs(2, 1, shape), (3 * blobs(2, 3, shape)).softmax(1)
    mask = blobs(2, 1, shape) > -0.5 if masked else torch.ones_like(image, dtype=torch.bool)
    result = build(image, spacing=spacing, sigma_mm=sigma_mm, mask=mask if masked else None)(x)
    assert relative_error(result, all_pairs(image, x, spacing, sigma_mm, mask)) < 0.07


@given(
    shape=st.lists(st.integers(1, 6), min_size=2, max_size=3),
    channels=st.integers(1, 3),
    sigma_mm=st.floats(0.1, 30),
    valid=st.floats(0, 1),
)
def test_is_symmetric_and_positive_semi_definite(shape, channels, sigma_mm, valid):
    size = int(np.prod(shape))
    mask = torch.rand(1, 1, *shape) < valid
    affinity = build(torch.randn(1, channels, *shape), sigma_mm=sigma_mm, mask=mask)
    matrix = affinity(torch.eye(size, dtype=torch.float64).view(1, size, *shape)).view(size, size)
    torch.testing.assert_close(matrix, matrix.T, atol=1e-12, rtol=0)
    assert torch.linalg.eigvalsh(matrix).min() > -1e-12
    assert not matrix[~mask.flatten()].any()


def test_gradients_match_finite_differences():
    affinity = build(torch.randn(2, 1, 4, 3), mask=torch.rand(2, 1, 4, 3) < 0.8, sigma_mm=1)
    x = torch.randn(2, 2, 4, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(affinity, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(affinity, x, fast_mode=True)


def test_channels_that_vary_together_keep_their_distances():
    image, x = blobs(1, 1, (30, 30)), torch.rand(1, 2, 30, 30)
    result = build(torch.cat([0.6 * image, 5 - 0.8 * image], 1))(x)
    assert relative_error(result, all_pairs(image, x, (1, 1), 6, 1)) < 0.07


@pytest.mark.parametrize("outliers", [1, 200])
def test_outliers_neither_blow_up_the_grid_nor_disturb_the_rest(outliers):
    image, x = blobs(1, 1, (40, 40)), torch.rand(1, 2, 40, 40)
    rest = torch.arange(1600).view_as(image) >= outliers
    result = build(image.where(rest, -1e12))(x) * rest
    assert relative_error(result, all_pairs(image, x, (1, 1), 6, rest)) < 0.07


def test_what_lies_outside_the_mask_does_not_matter():
    image, x, mask = blobs(1, 2, (20, 20)), torch.rand(1, 2, 20, 20), torch.rand(1, 1, 20, 20) < 0.7
    result = build(image.where(mask, torch.nan), mask=mask)(x.where(mask, torch.nan))
    assert torch.equal(result, build(image, mask=mask)(x))


def test_accepts_any_layout_and_accumulates_in_single_precision_under_autocast():
    image, x = blobs(1, 2, (20, 20)), torch.rand(1, 3, 20, 20).bfloat16()
    with torch.autocast("cpu"):
        result = build(image.mT.contiguous().mT)(x.contiguous(memory_format=torch.channels_last))
    torch.testing.assert_close(result, build(image)(x.float()))


def test_grids_of_a_gpus_fixed_size_give_the_same_result_and_show_a_nan(monkeypatch):
    image, x = blobs(2, 1, (30, 31)), torch.rand(2, 3, 30, 31)
    expected = build(image)(x)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    assert relative_error(build(image)(x), expected) < 0.01
    image[0, 0, 3, 4] = torch.inf
    result = build(image)(x)
    assert result[0].isnan().all()
    assert result[1].isfinite().all()


@pytest.mark.gpu
def test_cuda_agrees_with_the_cpu():
    image, x = blobs(2, 2, (9, 20, 21)), torch.rand(2, 3, 9, 20, 21)
    assert relative_error(build(image.cuda())(x.cuda()).cpu(), build(image)(x)) < 0.02


@pytest.mark.parametrize("change", [{"spacing": (1, 1, 1)}, {"sigma_mm": 0}, {"sigma_intensity": -1}])
def test_rejects_bad_settings(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        build(torch.zeros(1, 1, 4, 4), **change)


def test_rejects_an_image_that_is_not_finite():
    with pytest.raises(ValueError, match="finite"):
        build(torch.full((1, 1, 4, 4), torch.inf))
