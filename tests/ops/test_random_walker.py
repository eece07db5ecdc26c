import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import spsolve

from monai_weaksup.ops import multigrid
from monai_weaksup.ops.random_walker import random_walker, spread_corrections


def random_graph(shape, rng):
    """Edge weights that span three orders of magnitude, and their Laplacian as a sparse matrix."""
    weights = (10 ** rng.uniform(-3, 0, (3, *shape))).astype(np.float32)
    index = np.arange(np.prod(shape)).reshape(shape)
    matrix = sparse.lil_array((index.size, index.size))
    for voxel in np.ndindex(shape):
        for axis, step in enumerate(np.eye(3, dtype=int)):
            if voxel[axis] + 1 == shape[axis]:
                weights[axis][voxel] = 0
            else:
                matrix[index[voxel], index[tuple(voxel + step)]] = weights[axis][voxel]
    matrix = (matrix + matrix.T).tocsr()
    return weights, (sparse.diags_array(matrix.sum(1)) - matrix).tocsr()


def phantom(shape=(24, 20, 14)):
    """A noisy bright ball, with a short stroke in it and another in a corner."""
    axes = torch.meshgrid(*(torch.arange(size) - size // 2 for size in shape), indexing="ij")
    truth = (sum(axis**2 for axis in axes) < 30).long()
    image = truth + 0.1 * torch.randn(shape, generator=torch.Generator().manual_seed(0))
    seeds = torch.full(shape, -1)
    seeds[sum(axis**2 for axis in axes) < 3] = 1
    seeds[:2, :8] = 0
    return image[None], seeds, truth


def one_hot(labels, classes=2):
    return torch.nn.functional.one_hot(labels, classes).movedim(-1, 0).float()


@given(
    shape=st.tuples(st.integers(1, 5), st.integers(1, 7), st.integers(3, 11)),
    decay=st.sampled_from([0.0, 0.01]),
    seed=st.integers(0, 100),
)
def test_matches_a_direct_sparse_solve(shape, decay, seed):
    rng = np.random.default_rng(seed)
    weights, laplacian = random_graph(shape, rng)
    labels = np.where(rng.random(shape) < 0.1, rng.integers(0, 3, shape), -1)
    labels.flat[:2] = (2, -1)
    start = np.moveaxis(rng.dirichlet(np.ones(3), shape), -1, 0).astype(np.float32, order="C")

    result = spread_corrections(weights, labels, start, decay=decay, tolerance=1e-6)

    free, expected = labels.ravel() < 0, start.reshape(3, -1).T.astype(float)
    correction = np.eye(3)[labels.ravel()[~free]] - expected[~free]
    system = laplacian[free][:, free] + decay * sparse.eye_array(free.sum())
    expected[free] += spsolve(system.tocsc(), -laplacian[free][:, ~free] @ correction)
    expected[~free] += correction
    np.testing.assert_allclose(result.reshape(3, -1).T, expected, atol=1e-3)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (1, 1, 8)])
def test_few_iterations_suffice_on_a_large_grid(spacing, monkeypatch, recwarn):
    monkeypatch.setattr(multigrid, "MAX_ITERATIONS", 20)
    image, seeds, _ = phantom((64, 64, 16))
    random_walker(image, seeds, num_classes=2, spacing=spacing)
    assert not recwarn.list


def test_warns_when_the_solver_stops_early(monkeypatch):
    monkeypatch.setattr(multigrid, "MAX_ITERATIONS", 1)
    with pytest.warns(UserWarning, match="not reached"):
        random_walker(*phantom()[:2], num_classes=2)


@pytest.mark.parametrize("shape", [(24, 20, 14), (14, 24, 20), (31, 25)])
def test_fills_an_object_up_to_its_edge(shape):
    image, seeds, truth = phantom(shape)
    assert torch.equal(random_walker(image, seeds, num_classes=2).argmax(0), truth)


@pytest.mark.parametrize("length", [6, 70])
def test_an_object_is_found_whether_it_ends_near_the_strokes_or_runs_far_from_them(length):
    truth = torch.zeros(80, 60, dtype=torch.long)
    truth[5 : 5 + length, 27:33] = 1
    seeds = torch.full_like(truth, -1)
    seeds[7, 29], seeds[1, 22:38], seeds[1:14, 22], seeds[1:14, 37] = 1, 0, 0, 0
    result = random_walker(truth[None].float(), seeds, num_classes=2)
    assert torch.equal(result.argmax(0), truth)
    torch.testing.assert_close(result.sum(0), torch.ones(80, 60))


def test_finds_the_contrast_in_any_channel():
    image, seeds, truth = phantom()
    assert torch.equal(random_walker(torch.cat([0 * image, image]), seeds, num_classes=2).argmax(0), truth)


def test_ignores_the_intensity_scale():
    image, seeds, _ = phantom()
    plain, scaled = (random_walker(i, seeds, num_classes=2) for i in (image, 1e4 * image - 1000))
    torch.testing.assert_close(plain, scaled, atol=1e-2, rtol=0)


def test_is_linear_between_two_seeds_in_a_flat_image():
    seeds = torch.tensor([[0, -1, -1, -1, 1]])
    result = random_walker(torch.zeros(1, 1, 5), seeds, num_classes=2, tolerance=1e-6)
    torch.testing.assert_close(result[1, 0], torch.linspace(0, 1, 5))


@pytest.mark.parametrize(("spacing", "nearer"), [((1, 5), 0), ((5, 1), 1)])
def test_measures_distance_in_mm(spacing, nearer):
    seeds = torch.full((5, 7), -1)
    seeds[4, 0], seeds[0, 4] = 0, 1
    result = random_walker(torch.zeros(1, 5, 7), seeds, num_classes=2, spacing=spacing)
    assert result[:, 0, 0].argmax() == nearer


@given(
    shape=st.lists(st.integers(1, 6), min_size=2, max_size=3), share=st.floats(0, 1), seed=st.integers(0, 100)
)
def test_returns_probabilities_that_keep_the_seeds_and_omit_unseeded_classes(shape, share, seed):
    rng = np.random.default_rng(seed)
    seeds = torch.from_numpy(np.where(rng.random(shape) < share, rng.choice([1, 3], shape), -1))
    seeds.view(-1)[0] = 3
    result = random_walker(torch.from_numpy(rng.normal(size=(2, *shape))), seeds, num_classes=4)
    assert result.min() >= 0
    assert not result[[0, 2]].any()
    torch.testing.assert_close(result.sum(0), torch.ones(shape))
    torch.testing.assert_close(result[:, seeds >= 0], one_hot(seeds[seeds >= 0], 4))


def test_a_stroke_removes_a_false_object_and_leaves_a_distant_one():
    image, seeds, truth = phantom()
    image, truth = torch.cat([image, image], 1), torch.cat([truth, truth])
    stroke = torch.cat([torch.where(seeds == 1, 0, -1), torch.full_like(seeds, -1)])
    prior = 0.9 * one_hot(truth) + 0.05
    result = random_walker(image, stroke, num_classes=2, prior=prior)
    assert not result[:, :24].argmax(0).any()
    assert torch.equal(result[:, 24:].argmax(0), truth[24:])


def test_a_correction_fades_exponentially_in_mm():
    seeds = torch.full((1, 200), -1)
    seeds[0, 0] = 1
    prior = one_hot(torch.zeros_like(seeds))
    result = random_walker(
        torch.zeros(1, 1, 200),
        seeds,
        num_classes=2,
        spacing=(1, 2),
        prior=prior,
        prior_weight=20**-2,
        tolerance=1e-4,
    )
    torch.testing.assert_close(result[1, 0], torch.exp(-2 * torch.arange(200) / 20), atol=1e-2, rtol=0)


@pytest.mark.parametrize("painted", [True, False])
def test_a_prior_that_no_stroke_contradicts_is_unchanged(painted):
    image, seeds, truth = phantom()
    seeds = seeds if painted else torch.full_like(seeds, -1)
    assert torch.equal(random_walker(image, seeds, num_classes=2, prior=one_hot(truth)), one_hot(truth))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": torch.zeros(4, 4)}, "`image` must be"),
        ({"image": torch.full((1, 4, 4), torch.nan)}, "finite"),
        ({"seeds": torch.full((4, 4), 2)}, "from -1 to 1"),
        ({"seeds": torch.zeros(4, 4)}, "integers"),
        ({"seeds": torch.full((4, 4), -1)}, "at least one"),
        ({"spacing": (1, 1, 1)}, "`spacing`"),
        ({"spacing": (1, 0)}, "`spacing`"),
        ({"prior": torch.ones(1, 4, 4)}, "`prior` must be"),
        ({"prior": torch.ones(2, 4, 4)}, "not logits"),
        ({"prior_weight": 0}, "`prior_weight`"),
    ],
)
def test_rejects_bad_input(change, message):
    arguments = {"image": torch.zeros(1, 4, 4), "seeds": torch.eye(4).long(), "num_classes": 2}
    with pytest.raises(ValueError, match=message):
        random_walker(**arguments | change)
