import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec

from monai_weaksup.data.annotations.resample import map_labels
from monai_weaksup.data.annotations.strokes import is_thin, looks_like_strokes, resampling_damage
from monai_weaksup.data.synthetic.annotations import simulate_scribbles
from monai_weaksup.data.synthetic.phantom import make_phantom
from monai_weaksup.io import Grid, Volume

HALVED = Grid((4, 4, 4), from_matvec(2 * np.eye(3), np.full(3, 0.5)))


def damage(strokes):
    before = Volume(strokes, np.eye(4))
    after = map_labels(before, HALVED)
    return after, resampling_damage(before, Volume(after, HALVED.affine), 3)


@given(st.integers(0, 1000))
def test_overruled_voxels_are_those_that_differ_from_their_block(seed):
    strokes = np.random.default_rng(seed).choice([-1, 0, 1, 2], (8, 8, 8), p=[0.7, 0.1, 0.1, 0.1])
    after, found = damage(strokes)
    blocks = np.kron(after, np.ones((2, 2, 2), int))
    assert found.overruled.tolist() == [np.sum((strokes == k) & (blocks != k)) for k in range(3)]


def test_a_point_that_another_class_outvotes_is_lost_and_a_lone_one_is_not():
    strokes = np.full((8, 8, 8), -1)
    strokes[0, :2, :2], strokes[1, 0, 0], strokes[6, 6, 6] = 1, 2, 2
    assert damage(strokes)[1].lost.tolist() == [0, 0, 1]


def test_scribbles_are_thin_and_masks_are_not():
    _, mask = make_phantom(0)
    assert is_thin(simulate_scribbles(mask, np.random.default_rng(0)) > 0)
    assert not is_thin(mask.data > 0)
    assert not is_thin(mask.data[:, :, 16:17] > 0)
    assert not is_thin(np.zeros((3, 3, 3), bool))


def test_a_thin_structure_is_told_from_strokes_by_the_scan():
    wall, vessel, organ = np.zeros((3, 24, 24, 12), int)
    wall[4:20, 4:20, 6] = vessel[8, 8] = organ[2:22, 2:22] = 1
    noise = np.random.default_rng(0).normal(0, 10, (1, 24, 24, 12))
    for thin in (wall, vessel):
        assert not looks_like_strokes(thin, noise + 30 * thin)
        assert looks_like_strokes(thin, noise + 30 * organ)
    assert not looks_like_strokes(organ, noise)
