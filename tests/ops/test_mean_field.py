import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from monai_weaksup.ops import Affinity, LocalAffinity, mean_field


class MatrixAffinity(Affinity):
    """Any symmetric matrix, on one row of voxels."""

    def __init__(self, matrix):
        super().__init__(torch.zeros(1, 1, 1, len(matrix)))
        self.matrix = matrix

    def __call__(self, x):
        return x @ self.matrix


@given(seed=st.integers(0, 1000), strength=st.floats(0, 2))
def test_it_converges_to_a_stationary_point_of_the_free_energy(seed, strength):
    torch.manual_seed(seed)
    matrix = torch.rand(6, 6, dtype=torch.float64).triu(1) / 6
    matrix = matrix + matrix.T
    unary = torch.randn(1, 3, 1, 6, dtype=torch.float64)

    logits = (
        mean_field(MatrixAffinity(matrix), unary, strength=strength, iterations=100).log().requires_grad_()
    )

    q = logits.softmax(1)[0, :, 0]
    free_energy = (q * (q.log() - unary[0, :, 0])).sum() + strength / 2 * (matrix * (1 - q.T @ q)).sum()
    assert torch.autograd.grad(free_energy, logits)[0].abs().max() < 1e-6


def test_damping_stops_neighbours_from_swapping_labels():
    affinity = MatrixAffinity(1 - torch.eye(2))
    unary = torch.tensor([[2.0, 0.0], [0.0, 1.0]]).view(1, 2, 1, 2)

    def labels(**settings):
        return mean_field(affinity, unary, strength=5, **settings).argmax(1).flatten().tolist()

    assert [labels(iterations=n, damping=0) for n in (20, 21)] == [[0, 1], [1, 0]]
    assert [labels(iterations=n) for n in (20, 21)] == [[0, 0], [0, 0]]


def test_clamped_voxels_stay_and_spread_up_to_an_edge():
    image = torch.zeros(1, 1, 6, 12)
    image[..., 4:] = 1
    clamped = torch.zeros(1, 3, 6, 12)
    clamped[0, 1, 3, 0] = clamped[0, 2, 3, 11] = 1
    affinity = LocalAffinity(image, spacing=(1, 1), radius_mm=2, sigma_mm=2, sigma_intensity=0.1)

    q = mean_field(affinity, torch.zeros(1, 3, 6, 12), strength=10, iterations=20, clamped=clamped)

    assert q[clamped == 1].tolist() == [1, 1]
    assert torch.equal(q.argmax(1), 1 + image[:, 0].long())
    assert_close(q.sum(1), torch.ones(1, 6, 12))


def test_a_class_ruled_out_stays_out_and_the_result_is_a_single_precision_constant():
    unary = torch.tensor([[5.0, -math.inf], [0.0, 0.0]], dtype=torch.bfloat16).view(1, 2, 1, 2)
    q = mean_field(MatrixAffinity(1 - torch.eye(2)), unary.requires_grad_(), strength=50)
    assert q[0, :, 0, 1].tolist() == [0, 1]
    assert (q.dtype, q.requires_grad) == (torch.float32, False)


@pytest.mark.parametrize(
    "setting",
    [
        {"strength": -1},
        {"iterations": 0},
        {"iterations": 2.5},
        {"damping": 1},
        {"clamped": torch.ones(1, 1, 1, 2)},
    ],
)
def test_bad_settings_are_named(setting):
    with pytest.raises(ValueError, match=f"`{next(iter(setting))}` must"):
        mean_field(MatrixAffinity(torch.eye(2)), torch.zeros(1, 2, 1, 2), **{"strength": 1, **setting})
