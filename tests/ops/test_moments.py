import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from monai_weaksup.ops import soft_moments, surface_area


@given(st.integers(0, 999), st.sampled_from([2, 3]))
def test_moments_equal_those_of_a_weighted_point_cloud(seed, axes):
    rng = np.random.default_rng(seed)
    weights = rng.random(rng.integers(1, 7, axes))
    linear = rng.normal(size=(axes, axes)) + 3 * np.eye(axes)
    affine = from_matvec(linear, rng.normal(0, 100, axes))
    points = apply_affine(affine, np.argwhere(weights >= 0))
    covariance = np.cov(points.T, aweights=weights.ravel(), bias=True) + linear @ linear.T / 12

    moments = soft_moments(torch.tensor(weights)[None, None], affine=torch.tensor(affine)[None])

    np.testing.assert_allclose(moments.volume[0, 0], weights.sum() * abs(np.linalg.det(linear)))
    np.testing.assert_allclose(moments.centroid[0, 0], np.average(points, 0, weights.ravel()))
    np.testing.assert_allclose(moments.covariance[0, 0], covariance, atol=1e-9)
    np.testing.assert_allclose(moments.principal_spread[0, 0] ** 2, np.linalg.eigvalsh(covariance)[::-1])
    longest = moments.principal_axes[0, 0, :, 0].numpy()
    assert longest @ covariance @ longest == pytest.approx(np.linalg.eigvalsh(covariance)[-1])
    first = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    assert moments.correlation[0, 0, 0] == pytest.approx(first)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_neither_overflows_nor_rounds(dtype):
    with torch.autocast("cpu", dtype):
        moments = soft_moments(torch.ones(1, 1, 65, 65, 65, dtype=dtype), spacing=(1, 1, 2))
    assert moments.volume.item() == 2 * 65**3
    np.testing.assert_allclose(moments.spread[0, 0], np.array([65, 65, 130]) / 12**0.5, rtol=1e-5)


def test_an_absent_class_has_finite_values_and_gradients():
    empty = torch.zeros(1, 2, 4, 5, 6, requires_grad=True)
    moments = soft_moments(empty)
    numbers = (*moments, moments.spread, moments.principal_spread, moments.correlation, surface_area(empty))
    total = sum(number.sum() for number in numbers)
    total.backward()
    assert total.isfinite()
    assert empty.grad.isfinite().all()


@pytest.mark.parametrize("seed", range(3))
def test_a_ball_has_its_surface_on_any_grid(seed):
    linear = Rotation.random(random_state=seed).as_matrix() * [0.8, 1, 1.3]
    radius = np.linalg.norm(np.moveaxis(np.indices((40,) * 3) - 19.5, 0, -1) @ linear.T, axis=-1)
    affine = torch.tensor(from_matvec(linear))[None]
    for ball, tolerance in ((radius < 11, 0.1), (1 / (1 + np.exp(2 * (radius - 11))), 0.02)):
        area = surface_area(torch.tensor(ball)[None, None], affine=affine).item()
        assert area == pytest.approx(4 * np.pi * 11**2, rel=tolerance)


def test_the_edge_of_the_mask_is_no_surface():
    mask = torch.zeros(1, 1, 8, 8, dtype=torch.bool)
    mask[..., :4] = True
    assert surface_area(mask.float()).item() == 7
    assert surface_area(mask.float(), mask=mask).item() == 0


@given(shape=st.lists(st.integers(1, 9), min_size=2, max_size=3), masked=st.booleans())
def test_the_cpu_kernels_agree_with_double_precision(shape, masked):
    torch.manual_seed(0)
    p, axes = torch.rand(2, 3, *shape, requires_grad=True), len(shape)
    affine = torch.eye(axes + 1) + 0.2 * torch.rand(2, axes + 1, axes + 1)
    options = {"affine": affine, "mask": torch.rand(2, 1, *shape) > 0.1 if masked else None}

    def measure(values):
        numbers = [*soft_moments(values, **options), surface_area(values, **options)]
        weighted = [(n.flatten() * torch.linspace(1, 2, n.numel())).sum() for n in numbers]
        return numbers, [torch.autograd.grad(total, p, retain_graph=True) for total in weighted]

    torch.testing.assert_close(measure(p), measure(p.double()), rtol=1e-3, atol=1e-3, check_dtype=False)


def test_a_mask_leaves_voxels_out_of_the_moments():
    p, mask = torch.rand(2, 3, 4, 5), torch.rand(2, 1, 4, 5) > 0.5
    torch.testing.assert_close(soft_moments(p, mask=mask), soft_moments(p * mask))
