import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.inferers import SimpleInferer, SlidingWindowInferer
from scipy import ndimage
from torch import nn

from monai_weaksup.inference.adaptation.corrections import correct_input
from monai_weaksup.inference.adaptation.fine_tuning import add_affine, free_parameters, measuring_statistics
from monai_weaksup.inference.adaptation.guard import Expectations, Guard
from monai_weaksup.inference.adaptation.profile import measure_profile
from monai_weaksup.inference.adaptation.scan import Labels, Pose, Scan
from monai_weaksup.inference.adaptation.views import View


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def scan_of(image, spacing=(1, 1, 1)):
    return Scan(image, spacing, SimpleInferer())


@pytest.mark.parametrize(
    "norm",
    [
        nn.BatchNorm3d(4, affine=False),
        nn.InstanceNorm3d(4),
        nn.GroupNorm(2, 4, affine=False),
        nn.LayerNorm(6, elementwise_affine=False),
        nn.LayerNorm(6, bias=False),
    ],
    ids=str,
)
def test_added_scales_and_shifts_change_nothing_and_are_all_that_learns(norm):
    network, image = nn.Sequential(nn.Conv3d(1, 4, 1), norm).eval(), noise(1, 1, 6, 6, 6)
    before = network(image)
    add_affine(network)
    free = [parameter for parameter, _ in free_parameters(network)]
    torch.testing.assert_close(network(image), before)
    network(image).pow(3).sum().backward()
    assert [parameter.grad.abs().sum() > 0 for parameter in free] == [True, True]
    assert network[0].weight.grad is None


def test_measured_statistics_are_those_of_training_mode_and_pool_over_calls():
    torch.manual_seed(0)
    layers = [nn.Conv3d(1, 3, 3), nn.BatchNorm3d(3), nn.ReLU(), nn.Conv3d(3, 2, 1), nn.BatchNorm3d(2)]
    network, images = nn.Sequential(*layers).eval(), 2 + 3 * noise(2, 1, 9, 9, 9)
    expected, pooled = copy.deepcopy(network).train()(images), copy.deepcopy(network)
    with measuring_statistics(network, 1.0):
        network(images)
    torch.testing.assert_close(network(images), expected, atol=1e-4, rtol=1e-4)
    with measuring_statistics(pooled, 0.5):
        pooled(images[:1]), pooled(images[1:])
    torch.testing.assert_close(pooled[1].running_mean, network[1].running_mean / 2)
    torch.testing.assert_close(pooled[1].running_var, (network[1].running_var + 1) / 2)


@given(st.integers(0, 50), st.sampled_from([(1, 1, 1), (8, 1.5, 1.5), (0.8, 1, 5)]))
def test_a_view_is_scipys_affine_transform_and_neither_mirrors_nor_mixes_thick_slices(number, spacing):
    image = noise(1, 1, 7, 12, 9)
    view, middle = View.draw(scan_of(image, spacing), number), np.array([3, 5.5, 4])
    offset = middle - view.matrix @ middle
    expected = ndimage.affine_transform(image[0, 0].numpy(), view.matrix, offset, order=1, mode="nearest")
    np.testing.assert_allclose(view.apply(image)[0, 0], expected, atol=1e-4)
    assert np.linalg.det(view.matrix) > 0
    if max(spacing) > 1:
        np.testing.assert_allclose(view.matrix[np.argmax(spacing)], np.eye(3)[np.argmax(spacing)], atol=1e-12)


@given(st.integers(0, 2), st.booleans(), st.integers(-1, 2))
def test_a_pose_shows_the_network_other_slices_and_is_undone(axis, reverse, turns):
    image, seen = noise(1, 2, 3, 4, 5), []
    scan = Scan(image, (1, 1, 1), SimpleInferer(), pose=Pose(axis, reverse, turns))
    assert torch.equal(scan.logits(lambda x: seen.append(x) or x), image)
    slices = np.moveaxis(image[0, 0].numpy(), axis, 0)[:: -1 if reverse else 1]
    np.testing.assert_array_equal(
        seen[0][0, 0].movedim(axis, 0), [np.rot90(plane, turns) for plane in slices]
    )


def test_matching_contrast_undoes_a_gamma_curve_even_on_a_part():
    image = torch.rand(1, 1, 20, 20, 20, generator=torch.Generator().manual_seed(0))
    box = (slice(0, 4),) * 3
    corrected = correct_input(scan_of(image**2).crop(box), ["contrast"], scan_of(image).quantiles)
    torch.testing.assert_close(corrected.image, image[(..., *box)], atol=0.02, rtol=0)


@given(st.lists(st.tuples(*[st.integers(0, 159)] * 3), min_size=1, max_size=3))
def test_the_region_of_interest_is_bounded_and_holds_a_compact_structure(voxels):
    foreground = torch.zeros(160, 160, 160, dtype=torch.bool)
    foreground[tuple(np.transpose(voxels))] = True
    box = Scan(foreground[None, None], (1, 1, 1), SlidingWindowInferer(48)).region_around(foreground)
    assert foreground[box].numel() <= 2**20
    assert min(foreground[box].shape) >= 48
    assert foreground[box].sum() == foreground.sum() or np.ptp(voxels, axis=0).max() > 48


def test_a_region_that_could_barely_exceed_one_window_is_one_window():
    foreground = torch.ones(160, 160, 80, dtype=torch.bool)
    box = Scan(foreground[None, None], (1, 1, 1), SlidingWindowInferer(96)).region_around(foreground)
    assert foreground[box].shape == (96, 96, 80)


def bar(start, stop):
    """Labels with one mL of the organ in each of the voxels from `start` to `stop`."""
    position = torch.arange(1000).view(1, -1, 1, 1)
    return Labels(((start <= position) & (position < stop)).to(torch.uint8), 2)


@pytest.mark.parametrize(
    ("before", "after", "stability", "objection"),
    [
        ((0, 100), (2, 101), (0.97, 0.97), None),
        ((0, 60), (0, 100), (0.6, 0.95), None),
        ((0, 400), (0, 150), (0.6, 0.9), None),
        ((0, 100), (500, 600), (0.3, 0.99), "moved elsewhere"),  # As a paired organ does in a mirror.
        ((0, 100), (30, 130), (0.97, 0.99), "changed more"),
        ((0, 100), (0, 0), (0.6, 1.0), "lost too much"),
        ((0, 100), (0, 75), (0.8, 0.95), "lost too much"),
        ((0, 2), (0, 100), (0.1, 0.99), "mere trace"),
        ((0, 0), (0, 100), (1.0, 0.99), "mere trace"),
        ((0, 60), (0, 100), (0.4, 0.6), "without being stable"),
        ((0, 140), (0, 200), (0.6, 0.95), "less plausible"),
        ((0, 100), (0, 100), (0.9, 0.8), "less stable"),
        ((0, 300), (0, 150), (0.97, 0.99), "changed more"),  # An enlarged organ, shrunk into its range.
    ],
)
def test_the_guard(before, after, stability, objection):
    expected = Expectations.of(["organ"], None, {"organ": (50, 150)})
    was, now = torch.tensor(stability)[:, None]
    verdict = Guard(expected, 1.0, bar(*before), was).objection(bar(*after), now)
    assert verdict is None if objection is None else objection in verdict


def test_a_profile_covers_its_scans_without_quoting_any():
    def network(image):
        return torch.cat([-image, image], 1)

    radii = [5, 6, 7, 8]
    distance = torch.from_numpy(np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0)).float()
    scans = [scan_of((radius - distance)[None, None], (2, 2, 2)) for radius in radii]
    profile = measure_profile(scans, network)
    ((low, high),), (axes_mm,) = profile["volume_ml"], profile["axes_mm"]
    volumes_ml = 4 / 3 * np.pi * (2 * np.array(radii)) ** 3 / 1000
    typical_mm = 2 * np.exp(np.log(radii).mean()) / np.sqrt(5)  # The deviation of a ball along any axis.
    assert low < 0.9 * volumes_ml[0] < 1.1 * volumes_ml[-1] < high
    assert np.sqrt(low * high) == pytest.approx(np.exp(np.log(volumes_ml).mean()), rel=0.03)
    np.testing.assert_allclose(np.sqrt(np.prod(axes_mm, axis=1)), typical_mm, rtol=0.03)
    assert profile["stability"][0] > 0.9
    assert measure_profile(scans[:2], network) is None
    rare = measure_profile(scans, lambda image: torch.cat([-image, image, 2 * image - 5.5], 1))
    assert rare["volume_ml"][1] == [0, 1e9]  # Only the two largest balls have that core.
