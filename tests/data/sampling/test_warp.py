import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_weaksup.data.cases import PreparedCase
from monai_weaksup.data.sampling.warp import cut_patch

SHAPE = (12, 14, 13)


def pose(seed, patch):
    matrix = Rotation.random(random_state=seed).as_matrix() * np.random.default_rng(seed).uniform(0.7, 1.4)
    return from_matvec(matrix, np.divide(SHAPE, 2.1) - matrix @ np.divide(patch, 2))


def case(annotation, full=False):
    image = np.random.default_rng(0).random((2, *SHAPE), np.float32)
    propagated = np.empty((0, 0, 0), np.int16) if full else np.full(SHAPE, -1, np.int16)
    return PreparedCase(image, annotation.astype(np.int16), propagated, *[None] * 8)


@given(st.integers(0, 999))
def test_images_and_full_masks_are_resampled_as_scipy_does(seed):
    source, transform = (
        case(np.random.default_rng(seed).integers(3, size=SHAPE), full=True),
        pose(seed, (16,) * 3),
    )
    patch = cut_patch(source, transform, (16,) * 3)
    options = {"matrix": transform, "output_shape": (16,) * 3}
    labels = ndimage.affine_transform(source.annotation, order=0, mode="grid-constant", cval=-1, **options)
    image = ndimage.affine_transform(source.image[1], order=1, mode="nearest", **options)
    np.testing.assert_array_equal(patch.label[0], labels)
    np.testing.assert_array_equal(patch.mask[0], labels >= 0)
    np.testing.assert_allclose(patch.image[1], image * (labels >= 0), atol=5e-3)


@given(st.integers(0, 999))
def test_points_are_neither_lost_nor_multiplied_and_padding_is_not_background(seed):
    points = np.full(SHAPE, -1)
    points[::4, ::4, ::4] = np.random.default_rng(seed).integers(3, size=points[::4, ::4, ::4].shape)
    transform = pose(seed, (40,) * 3)
    expected = np.full((40,) * 3, -1)
    landed = np.rint(apply_affine(np.linalg.inv(transform), np.argwhere(points >= 0))).astype(int)
    expected[tuple(landed.T)] = points[points >= 0]
    np.testing.assert_array_equal(cut_patch(case(points), transform, (40,) * 3).label[0], expected)


def test_a_painted_slice_stays_full_when_enlarged_and_keeps_to_its_plane():
    annotation = np.full(SHAPE, -1)
    annotation[5] = 1
    label = cut_patch(case(annotation), np.diag([1, 0.6, 0.6, 1]), (12, 16, 16)).label[0]
    assert (label[5] == 1).all()
    assert (np.delete(label, 5, axis=0) == -1).all()
