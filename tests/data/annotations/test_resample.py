import tracemalloc
from collections import Counter, defaultdict

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from monai_weaksup.data.annotations import resample
from monai_weaksup.data.annotations.resample import map_labels
from monai_weaksup.io import Grid, Volume
from monai_weaksup.plan import UNLABELLED

generators = st.integers(0, 2**32).map(np.random.default_rng)
factors = st.tuples(*[st.sampled_from([0.25, 0.5, 0.8, 1, 1.5, 2, 3])] * 3)
shares = st.sampled_from([0.02, 0.3, 0.9, 1])


def random_labels(rng, share):
    shape = rng.integers(1, 9, 3)
    labels = np.where(rng.random(shape) < share, rng.choice(3, shape, p=[0.7, 0.2, 0.1]), UNLABELLED)
    return Volume(labels.astype(np.int16), random_affine(rng))


def random_affine(rng):
    rotation = Rotation.from_rotvec(rng.normal(size=3)).as_matrix()
    return from_matvec(rotation * rng.uniform(0.6, 2.5, 3), rng.uniform(-2, 2, 3))


def respaced(grid, factor):
    """Return a grid over the same box, with voxels about `factor` times as large."""
    shape = np.ceil(np.divide(grid.shape, factor)).astype(int)
    step = grid.shape / shape
    return Grid(tuple(shape.tolist()), grid.affine @ from_matvec(np.diag(step), (step - 1) / 2))


def reoriented(volume, rng):
    orientation = np.column_stack([rng.permutation(3), rng.choice([-1, 1], 3)])
    image = nib.Nifti2Image(volume.data, volume.affine).as_reoriented(orientation)
    return Volume(np.asarray(image.dataobj), image.affine)


def coordinates(voxel, source, target):
    return apply_affine(np.linalg.inv(target.affine) @ source.affine, voxel)


def count_votes(volume, grid):
    votes = defaultdict(Counter)
    for voxel in np.argwhere(volume.data != UNLABELLED):
        target = np.floor(coordinates(voxel, volume, grid) + 0.502).astype(int)
        if np.all((target >= 0) & (target < grid.shape)):
            votes[tuple(target)][volume.data[tuple(voxel)]] += 1
    return votes


@given(generators, shares, factors, st.booleans())
def test_no_annotated_voxel_is_lost_and_none_is_invented(rng, share, factor, oblique):
    volume = random_labels(rng, share)
    grid = respaced(volume.grid, factor)
    if oblique:
        grid = Grid((14, 14, 14), random_affine(rng) @ from_matvec(np.eye(3), [-7, -7, -7]))
    mapped, votes = map_labels(volume, grid), count_votes(volume, grid)
    for voxel, counts in votes.items():
        assert counts[mapped[voxel]] > 0
        if counts[0] < max(counts.values()):
            assert counts[mapped[voxel]] == max(counts.values())
        if mapped[voxel] == 0:
            around = mapped[tuple(slice(max(index - 1, 0), index + 2) for index in voxel)]
            assert set(counts) <= set(around.ravel())
    for voxel in set(map(tuple, np.argwhere(mapped != UNLABELLED))) - set(votes):
        centre = coordinates(voxel, grid, volume)
        assert np.all((centre > -0.51) & (centre < np.array(volume.data.shape) - 0.49))
        around = volume.data[tuple(slice(max(int(c + 0.01), 0), int(np.ceil(c - 0.01)) + 1) for c in centre)]
        assert around.min() > UNLABELLED
        assert mapped[voxel] in around


@given(generators, shares, factors)
def test_the_orientation_of_the_source_does_not_matter(rng, share, factor):
    volume = random_labels(rng, share)
    turned, grid = reoriented(volume, rng), respaced(volume.grid, factor)
    np.testing.assert_array_equal(map_labels(turned, volume.grid), volume.data, strict=True)
    np.testing.assert_array_equal(map_labels(turned, grid), map_labels(volume, grid))


@given(generators, factors)
def test_a_full_mask_stays_full(rng, factor):
    volume = random_labels(rng, 1)
    assert map_labels(volume, respaced(volume.grid, factor)).min() > UNLABELLED


@given(generators, shares, factors)
def test_the_slab_size_does_not_matter(rng, share, factor):
    volume = random_labels(rng, share)
    grid = respaced(volume.grid, factor)
    expected = map_labels(volume, grid)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(resample, "_SLAB_VOXELS", 1)
        np.testing.assert_array_equal(map_labels(volume, grid), expected)


@pytest.mark.parametrize("factor", [0.6, 1.5, 2, (0.7, 2, 4)])
def test_the_volumes_of_a_full_mask_are_kept(factor):
    radius = np.linalg.norm(np.indices((48, 48, 48)).T - (23.2, 24.1, 22.7), axis=-1)
    volume = Volume(np.digitize(radius, [20, 14]), np.eye(4))
    grid = respaced(volume.grid, factor)
    volumes_ml = np.bincount(map_labels(volume, grid).ravel()) * grid.voxel_ml
    np.testing.assert_allclose(volumes_ml, np.bincount(volume.data.ravel()) / 1000, rtol=0.03)


def test_a_lone_point_survives_among_background():
    labels = np.zeros((12, 12, 12), np.uint8)
    labels[4, 4, 4] = 2
    volume = Volume(labels, np.eye(4))
    assert np.argwhere(map_labels(volume, respaced(volume.grid, 4)) == 2).tolist() == [[1, 1, 1]]


@pytest.mark.parametrize("index", [0, 1, 3])
def test_a_painted_slice_is_not_copied_to_finer_slices(index):
    labels = np.full((6, 6, 4), UNLABELLED)
    labels[:, :, index] = 1
    volume = Volume(labels, np.diag([1, 1, 10, 1]))
    mapped = map_labels(volume, respaced(volume.grid, (0.5, 1, 0.2)))
    assert np.unique(np.argwhere(mapped == 1)[:, 2]).tolist() == [5 * index + 2]
    assert (mapped[:, :, 5 * index + 2] == 1).all()


@given(generators, st.tuples(*[st.integers(-9, 9)] * 3))
def test_a_crop_is_placed_without_padding_by_its_border(rng, offset):
    labels = random_labels(rng, 1).data
    canvas = np.full((30, 30, 30), UNLABELLED)
    canvas[tuple(slice(9 + o, 9 + o + size) for o, size in zip(offset, labels.shape, strict=True))] = labels
    volume = reoriented(Volume(labels, from_matvec(np.eye(3), offset)), rng)
    np.testing.assert_array_equal(map_labels(volume, Grid((6, 6, 6), np.eye(4))), canvas[9:15, 9:15, 9:15])


def test_memory_stays_within_a_few_copies_of_a_large_mask():
    volume = Volume(np.zeros((256, 256, 160), np.int16), np.eye(4))
    volume.data[50:200, 50:200, 20:140] = 1
    tracemalloc.start()
    map_labels(volume, respaced(volume.grid, 1.5))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * volume.data.nbytes
