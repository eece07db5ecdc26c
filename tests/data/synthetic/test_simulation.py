import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import label

from monai_weaksup.data.synthetic.annotations import simulate_points, simulate_scribbles
from monai_weaksup.data.synthetic.phantom import PHANTOM_CLASSES, make_phantom
from monai_weaksup.io import Volume
from monai_weaksup.plan import UNLABELLED


@pytest.mark.parametrize("simulator", [simulate_scribbles, simulate_points])
@given(seed=st.integers(0, 2**32), threshold=st.sampled_from([-9, 0, 0.1, 0.2, 9]))
def test_marks_are_never_wrong_and_reach_every_structure(simulator, seed, threshold):
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.standard_normal(rng.integers(1, 14, 3)), 1)
    mask = np.digitize(field, [threshold, threshold + 0.1]) * 2
    drawn = simulator(Volume(mask, np.eye(4)), rng)
    marked, structures = drawn != UNLABELLED, label(mask)
    np.testing.assert_array_equal(drawn[marked], mask[marked])
    assert set(structures[marked]) >= set(structures[mask > 0])


def test_scribbles_are_thin_and_on_every_nth_slice():
    drawn = simulate_scribbles(make_phantom(0)[1], np.random.default_rng(0), slice_step=3, axis=1)
    assert set(np.diff(np.flatnonzero((drawn != UNLABELLED).any(axis=(0, 2))))) == {3}
    assert set(drawn.ravel()) == {UNLABELLED, 0, 1, 2}
    for value in range(3):
        assert not ndimage.binary_erosion(drawn == value, np.ones((2, 1, 2))).any()


def test_thick_slices_are_drawn_on_in_their_own_plane():
    mask = Volume(make_phantom(0)[1].data, np.diag([8, 1, 1, 1]))
    drawn = simulate_scribbles(mask, np.random.default_rng(0))
    np.testing.assert_array_equal((drawn > 0).any(axis=(1, 2)), mask.data.any(axis=(1, 2)))


def test_points_are_counted_per_structure():
    drawn = simulate_points(make_phantom(0)[1], np.random.default_rng(0), points=3)
    assert np.bincount(drawn[drawn != UNLABELLED]).tolist() == [6, 3, 3]


def test_phantoms_are_seeded_varied_and_have_both_classes():
    (image, mask), (again, _), (_, other) = make_phantom(0), make_phantom(0), make_phantom(1)
    np.testing.assert_array_equal(image.data, again.data)
    assert image.data.shape == (1, *mask.data.shape)
    assert (mask.data != other.data).sum() > 200
    assert set(mask.data.ravel()) == set(other.data.ravel()) == {0, *PHANTOM_CLASSES}
