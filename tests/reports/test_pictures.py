import itertools

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec

from monai_weaksup.data.cases import Box
from monai_weaksup.io import Volume
from monai_weaksup.reports.pictures import cut, draw
from monai_weaksup.reports.views import choose_views

BLUE, ORANGE, GREEN = (0x56, 0xB4, 0xE9), (0xE6, 0x9F, 0x00), (0x00, 0x9E, 0x73)


def where(picture, colour):
    return np.argwhere((np.asarray(picture) == colour).all(axis=-1))


def picture_of(labels, affine, grey=None, boxes=()):
    grey = np.zeros(labels.shape) if grey is None else grey
    labels = Volume(labels, affine)
    (view,) = choose_views(labels, boxes)
    return draw(view, Volume(np.float32(grey)[None], affine), labels, boxes)


@given(st.sampled_from(list(itertools.permutations(range(3)))), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_a_picture_does_not_depend_on_how_the_file_is_stored(order, signs):
    strokes = np.full((12, 10, 4), -1, np.int16)
    strokes[7:11, 8, 2], strokes[1, 1:5, 2] = 1, 0
    grey, affine = np.random.default_rng(0).random(strokes.shape), np.diag([1.0, 1, 5, 1])
    turned = [nib.Nifti1Image(a, affine).as_reoriented(np.array([order, signs]).T) for a in (strokes, grey)]
    picture = picture_of(np.asarray(turned[0].dataobj), turned[0].affine, turned[1].get_fdata())
    assert picture == picture_of(strokes, affine, grey)
    # The stroke towards the subject's right and front is at the top right.
    assert (np.sign(where(picture, ORANGE).mean(0) - where(picture, BLUE).mean(0)) == [-1, 1]).all()


def test_a_single_voxel_in_a_large_slice_is_drawn():
    strokes = np.full((600, 600, 3), -1, np.int16)
    strokes[301, 299, 1], strokes[[3, 590], [3, 590], 1] = 1, 0
    assert len(where(picture_of(strokes, np.eye(4)), ORANGE)) == 1


def test_a_box_is_framed_where_it_lies_in_the_world():
    grey = np.zeros((32, 32, 8))
    grey[4:12, 16:28, 5] = 1
    affine = from_matvec(np.diag([-2.0, 1, 4]), [10, 20, 30])
    box = Box(2, affine @ from_matvec(np.diag([8.0, 12, 1]), [3.5, 15.5, 4.5]))
    picture = picture_of(np.full(grey.shape, -1), affine, grey, [box])
    frame, bright = where(picture, GREEN), np.argwhere(np.asarray(picture).min(axis=-1) > 200)
    for corner in (np.min, np.max):
        assert corner(frame, axis=0) == pytest.approx(corner(bright, axis=0), abs=5)
    assert len(frame) < len(bright) / 3


def test_the_crop_keeps_what_it_is_told_to_include():
    mask, stray = np.zeros((2, 100, 100, 1), int)
    mask[10:20, 10:20], stray[90, 90] = 1, 1
    for include, shown in ((None, 0), (stray > 0, 1)):
        (view,) = choose_views(Volume(mask, np.eye(4)), include=include)
        assert cut(view, Volume(stray, np.eye(4))).sum() == shown


def test_views_spread_over_the_slices_that_were_drawn_on():
    strokes = np.full((9, 30, 9), -1)
    strokes[2:7, [3, 11, 12, 25], 4], strokes[0, [3, 11, 12, 25]] = 1, 0
    views = choose_views(Volume(strokes, np.eye(4)), count=3)
    assert [view.caption for view in views] == [f"slice {index} of axis 1, S↑ R→" for index in (3, 12, 25)]
