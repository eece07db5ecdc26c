import numpy as np
from scipy import stats

from monai_weaksup.data.plausible import plausible_range, rounded


def test_a_range_is_geometric_deviations_around_the_geometric_mean():
    sizes = np.random.default_rng(0).lognormal(size=(9, 3))
    expected = stats.gmean(sizes)[:, None] * stats.gstd(sizes)[:, None] ** [-2.5, 2.5]
    np.testing.assert_allclose(plausible_range(sizes, 2.5), expected)


def test_a_range_keeps_to_its_factors():
    assert rounded(plausible_range(np.array([6.0]), 2, least_factor=3)) == [2, 18]
    assert rounded(plausible_range(np.array([1.0, 100]), 2, most_factor=5)) == [2, 50]
