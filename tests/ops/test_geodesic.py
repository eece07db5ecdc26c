import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import dijkstra

from monai_weaksup.ops import geodesic_distance


@given(st.integers(0, 999), st.lists(st.integers(1, 5), min_size=2, max_size=3), st.integers(1, 2))
def test_it_finds_dijkstras_paths(seed, shape, channels):
    rng = np.random.default_rng(seed)
    image, spacing = rng.random((channels, *shape), np.float32), rng.uniform(0.5, 3, len(shape))
    voxels = np.array(list(itertools.product(*map(range, shape))))
    sources = rng.choice(len(voxels), min(3, len(voxels)), replace=False)
    seeds = np.full(len(voxels), -1)
    seeds[sources] = np.arange(len(sources))

    steps, values = voxels[:, None] - voxels, image.reshape(channels, -1).T
    costs = np.sqrt(((steps * spacing) ** 2).sum(2) + ((4 * (values[:, None] - values)) ** 2).sum(2))
    paths = dijkstra(costs * ((np.abs(steps).max(2) == 1) & (np.abs(steps).sum(2) <= 2)), indices=sources)

    distance, nearest = geodesic_distance(
        torch.from_numpy(image),
        torch.from_numpy(seeds.reshape(shape)),
        spacing=spacing,
        mm_per_intensity=4,
        rounds=5,
    )
    np.testing.assert_allclose(distance.ravel(), paths.min(0), rtol=1e-5)
    np.testing.assert_array_equal(nearest.ravel(), paths.argmin(0))


def test_without_seeds_nothing_is_near():
    distance, nearest = geodesic_distance(
        torch.ones(1, 3, 3), torch.full((3, 3), -1), spacing=(1, 1), mm_per_intensity=1
    )
    assert distance.isinf().all()
    assert (nearest == -1).all()


def test_another_grid_is_refused():
    with pytest.raises(ValueError, match="one 2D or 3D grid"):
        geodesic_distance(torch.ones(1, 3, 4), torch.zeros(3, 3), spacing=(1, 1), mm_per_intensity=1)
