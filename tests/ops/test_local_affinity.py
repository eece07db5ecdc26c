import itertools
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from monai_weaksup.ops import LocalAffinity, potts_energy
from monai_weaksup.ops.local import cpu, op
from monai_weaksup.ops.local.plain import filter_plain
from monai_weaksup.ops.local.window import Window

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
SETTINGS = {"radius_mm": 2.0, "sigma_mm": 1.5, "sigma_intensity": 0.4}


def explicit_matrix(image, mask, *, spacing, radius_mm, sigma_mm, sigma_intensity):
    """W for each item, (B, N, N), straight from its definition."""
    spacing = torch.tensor(spacing, dtype=torch.float64)
    position = torch.cartesian_prod(*map(torch.arange, image.shape[2:])) * spacing
    d = position[:, None] - position[None]
    near = (d.abs() <= radius_mm + 1e-9).all(-1) & (d != 0).any(-1)
    box = torch.cartesian_prod(*[torch.arange(-12, 13)] * len(spacing)) * spacing
    box = box[(box.abs() <= radius_mm + 1e-9).all(-1) & (box != 0).any(-1)]
    spatial, whole_box = (torch.exp(-v.square().sum(-1) / (2 * sigma_mm**2)) for v in (d, box))
    intensity = image.double().flatten(2)
    contrast = (intensity[..., None] - intensity[..., None, :]).square().sum(1)
    matrix = near * spatial * torch.exp(-contrast / (2 * sigma_intensity**2)) / whole_box.sum()
    return matrix if mask is None else matrix * mask.flatten(2) * mask.flatten(2).mT


def random_inputs(shape, *, classes=3, channels=1, masked=True, device="cpu"):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(2, classes, *shape, generator=generator).to(device)
    image = torch.rand(2, channels, *shape, generator=generator).to(device)
    mask = (torch.rand(2, 1, *shape, generator=generator) > 0.2).to(device)
    return x, image, mask if masked else None


def local_affinity(image, mask=None, **settings):
    return LocalAffinity(image, mask=mask, **{"spacing": (1.0,) * (image.ndim - 2), **SETTINGS, **settings})


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-5)])
@given(
    axes=st.lists(
        st.tuples(st.integers(1, 7), st.sampled_from([0.5, 1.0, 1.25, 2.0])), min_size=2, max_size=3
    ),
    radius_mm=st.sampled_from([2.0, 2.5, 6.0]),
    masked=st.booleans(),
)
def test_values_gradients_and_degree_match_the_explicit_matrix(
    device, dtype, tolerance, axes, radius_mm, masked
):
    shape, spacing = zip(*axes, strict=True)
    x, image, mask = random_inputs(shape, masked=masked)
    settings = {**SETTINGS, "spacing": spacing, "radius_mm": radius_mm}
    matrix = explicit_matrix(image, mask, **settings).to(device, dtype)
    affinity = LocalAffinity(image.to(device, dtype), mask=mask.to(device) if masked else None, **settings)
    x = x.to(device, dtype).requires_grad_()
    upstream = x.detach().cos()

    out = affinity(x)
    out.backward(upstream)

    assert_close(out.flatten(2), x.flatten(2) @ matrix.mT, rtol=0, atol=tolerance)
    assert_close(x.grad.flatten(2), upstream.flatten(2) @ matrix, rtol=0, atol=tolerance)
    assert_close(affinity.degree().flatten(1), matrix.sum(2), rtol=0, atol=tolerance)


def test_contrast_adds_up_over_image_channels():
    x, image, mask = random_inputs((4, 5), channels=3)
    expected = x.double().flatten(2) @ explicit_matrix(image, mask, spacing=(1, 1), **SETTINGS)
    assert_close(local_affinity(image, mask)(x.double()).flatten(2), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("shape", "radius", "classes", "channels"),
    [
        ((23, 37, 61), (2, 2, 2), 3, 1),
        ((150, 131), (5, 5), 3, 1),
        ((2, 20000), (1, 3), 3, 1),  # One row is larger than the buffer.
        ((40, 33, 3), (2, 3, 0), 3, 1),  # Thick slices along the last axis.
        ((3, 9, 33), (1, 2, 2), 1, 1),
        ((3, 9, 33), (1, 2, 2), 30, 3),
    ],
)
def test_kernel_matches_the_plain_filter(device, shape, radius, classes, channels):
    x, image, mask = random_inputs(shape, classes=classes, channels=channels, device=device)
    sigma = (2.0, 3.0, 1.5)[: len(shape)]
    expected = filter_plain(x, image, mask, Window(radius, sigma), 0.3)
    assert_close(op.local_filter(x, image, mask, radius, sigma, 0.3), expected)


def test_weights_are_accurate_at_every_contrast():
    image = torch.stack([torch.zeros(5000), torch.linspace(0, 20, 5000)], 1)[None, None]
    degree = local_affinity(image, spacing=(9, 2), sigma_intensity=1.0).degree()[0, 0, :, 0]
    assert_close(
        degree.double(), torch.exp(-image[0, 0, :, 1].double().square() / 2) / 2, rtol=1.5e-5, atol=1e-19
    )


def test_result_does_not_depend_on_threads_or_tiles(monkeypatch):
    x, image, mask = random_inputs((9, 21, 19))
    affinity = local_affinity(image, mask)
    expected = affinity(x), affinity.potts_energy(x)
    for threads, thinnest, floats in itertools.product([1, 9], [1, 4], [1, 20_000]):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        monkeypatch.setattr(cpu, "_THINNEST", thinnest)
        monkeypatch.setattr(cpu, "_BUFFER_FLOATS", floats)
        assert_close((affinity(x), affinity.potts_energy(x)), expected, rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("shape", "classes", "channels", "scale"),
    [((5, 9, 35), 3, 1, 1), ((21, 4), 3, 1, 1000), ((3, 4, 17), 30, 3, 3), ((6, 18), 39, 3, 3)],
)
def test_the_fused_energy_is_the_potts_energy_of_the_softmax(device, shape, classes, channels, scale):
    x, image, mask = random_inputs(shape, classes=classes, channels=channels, device=device)
    logits, affinity = (scale * x).requires_grad_(), local_affinity(image, mask)
    ruled_out = logits.index_fill(1, torch.tensor([1], device=device), -math.inf)
    fused = affinity.potts_energy(ruled_out.where(mask, math.nan))
    expected = potts_energy(affinity, ruled_out.double().softmax(1)).float()
    assert_close(fused, expected, rtol=1e-5, atol=0)
    assert_close(*(torch.autograd.grad(3 * e, logits, retain_graph=True) for e in (fused, expected)))
    assert affinity.potts_energy(logits.index_fill(1, torch.tensor([1], device=device), math.nan)).isnan()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "rearrange",
    [
        lambda t: t.contiguous(memory_format=torch.channels_last_3d),
        lambda t: t.transpose(2, 4),
        lambda t: t[..., ::2],
        lambda t: t[:1].expand(2, -1, -1, -1, -1),
    ],
)
def test_strides_do_not_matter(device, rearrange):
    x, image, mask = map(rearrange, random_inputs((4, 5, 7), device=device))
    expected = local_affinity(image.contiguous(), mask.contiguous())(x.contiguous())
    assert torch.equal(local_affinity(image, mask)(x), expected)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_accumulated_in_single_also_under_autocast(device, dtype):
    x, image, _ = random_inputs((6, 7), device=device)
    x, image = x.to(dtype), image.to(dtype)
    with torch.autocast(device, dtype):
        out = local_affinity(image)(x)
    assert_close(out, local_affinity(image.float())(x.float()), rtol=0, atol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_nan_is_ignored_outside_the_mask_and_shows_inside(device, dtype):
    x, image, mask = random_inputs((6, 7), device=device)
    x, spoilt = x.to(dtype), image.where(mask, math.nan)
    assert torch.equal(local_affinity(spoilt, mask)(x.where(mask, math.nan)), local_affinity(image, mask)(x))
    assert local_affinity(spoilt)(x).isnan().any()


@pytest.mark.parametrize("device", DEVICES)
def test_a_gaussian_far_narrower_than_a_voxel_is_still_normalised(device):
    degree = local_affinity(torch.zeros(1, 1, 5, 5, device=device), sigma_mm=0.05).degree()
    assert degree[0, 0, 2, 2].item() == pytest.approx(1, abs=1e-4)


def test_an_empty_batch_gives_an_empty_result():
    assert local_affinity(torch.zeros(0, 1, 4, 4))(torch.zeros(0, 2, 4, 4)).shape == (0, 2, 4, 4)


def test_first_and_second_derivatives_match_finite_differences():
    x, image, mask = random_inputs((3, 4), classes=1)
    affinity, x = local_affinity(image, mask), x.double().requires_grad_()
    assert torch.autograd.gradcheck(affinity, x, fast_mode=True)
    assert torch.autograd.gradgradcheck(affinity, x, fast_mode=True)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("shape", "masked"), [((5, 6), True), ((3, 4, 5), False)])
def test_operator_passes_opcheck(device, shape, masked):
    x, image, mask = random_inputs(shape, masked=masked, device=device)
    arguments = (x.requires_grad_(), image, mask, [1] * len(shape), [2.0] * len(shape), 0.3)
    torch.library.opcheck(op.local_filter, arguments)
    torch.library.opcheck(op.local_potts, (x.detach(), *arguments[1:]))


def test_radius_tolerates_spacing_rounded_by_a_header():
    spacing = torch.tensor([0.1, 1.0000001, 5.1]).tolist()
    assert Window.from_mm(radius_mm=5, sigma_mm=1, spacing=spacing).radius == (50, 5, 0)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"radius_mm": 0.5}, "window is empty"),
        ({"radius_mm": math.inf}, "`radius_mm` must be positive"),
        ({"sigma_mm": -1}, "`sigma_mm` must be positive"),
        ({"sigma_mm": 1e-3}, "no neighbour any weight"),
        ({"sigma_intensity": math.nan}, "`sigma_intensity` must be positive"),
        ({"spacing": (1, 0)}, "`spacing` must be 2 positive"),
        ({"spacing": (1, 1, 1)}, "`spacing` must be 2 positive"),
        ({"mask": torch.ones(1, 2, 4, 4)}, r"`mask` must be \(1, 1, 4, 4\)"),
        ({"mask": torch.ones(1, 1, 4, 4, device="meta")}, "`mask` must be on cpu"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        local_affinity(torch.zeros(1, 1, 4, 4), **settings)


def test_tensors_off_the_grid_are_refused():
    with pytest.raises(ValueError, match="`image` must be"):
        local_affinity(torch.zeros(1, 4, 4))
    with pytest.raises(ValueError, match=r"`x` must be \(1, 2, 4, 4\)"):
        local_affinity(torch.zeros(1, 1, 4, 4))(torch.zeros(1, 2, 4, 5))
