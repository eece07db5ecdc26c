import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from monai_weaksup.data import load_dataset, propagate_labels
from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.preprocessing.intensity import normalise
from monai_weaksup.data.synthetic.annotations import simulate_scribbles
from monai_weaksup.io import Volume, read_image, read_labels

X, Y, Z = np.indices((48, 48, 24))


def ball(x, y, z, radius):
    return (X - x) ** 2 + (Y - y) ** 2 + (Z - z) ** 2 <= radius**2


def scan(contrast, seed):
    return ndimage.gaussian_filter(contrast * 1.0, 0.6) + np.random.default_rng(seed).normal(0, 0.1, X.shape)


def strokes_on(mask, seed=0):
    return simulate_scribbles(Volume(mask.astype(np.uint8), np.eye(4)), np.random.default_rng(seed))


def propagated(image, strokes, spacing=(1, 1, 1)):
    return propagate_labels(image[None].astype(np.float32), strokes, spacing=spacing).labels


@given(st.integers(0, 999), st.sampled_from([1, -1]), st.floats(0.6, 1.5), st.integers(3, 7))
def test_an_unmarked_second_lesion_is_not_background(seed, sign, brightness, radius):
    marked, unmarked = ball(13, 13, 12, 7), ball(35, 35, 11, radius)
    strokes = np.where(unmarked, -1, strokes_on(marked, seed))
    labels = propagated(scan(sign * (marked + brightness * unmarked), seed), strokes)
    assert not (labels[unmarked] == 0).any()
    assert (labels[~marked & ~unmarked] == 0).mean() > 0.2


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("contrast", [1, 0])
def test_a_structure_that_bends_away_into_unpainted_slices_is_not_background(axis, contrast):
    tube = (X - 12 - 1.2 * Z) ** 2 + (Y - 24) ** 2 <= 25
    strokes = np.where(Z < 5, strokes_on(tube), -1)
    labels = propagated(*(np.moveaxis(array, 2, axis) for array in (scan(contrast * tube, 0), strokes)))
    assert not (np.moveaxis(labels, axis, 2)[tube & (Z >= 5)] == 0).any()


def test_corners_are_background_and_the_structure_is_filled_on_painted_slices():
    organ = ball(24, 24, 12, 10)
    strokes = strokes_on(organ)
    labels, painted = propagated(scan(organ, 0), strokes), (strokes > 0).any(axis=(0, 1))
    assert (labels[:6, :6, painted] == 0).mean() > 0.9
    assert (labels[organ & painted] == 1).mean() > 0.85
    assert organ[labels == 1].mean() > 0.97


@pytest.mark.parametrize("kept", [0, 1])
def test_strokes_of_one_kind_imply_nothing(kept):
    strokes = strokes_on(ball(24, 24, 12, 8))
    strokes[strokes != kept] = -1
    np.testing.assert_array_equal(propagated(scan(0 * X, 0), strokes), strokes)


@pytest.mark.real_data
@pytest.mark.parametrize("rank", [0, 1, 2, 5])
def test_unmarked_ms_lesions_are_not_background(shared_data, rank):
    box = np.s_[40:140, 50:180, 75:120]
    image = normalise(torch.from_numpy(read_image(shared_data / "ms_lesions/flair.nii.gz").data), None)[
        0
    ].numpy()
    lesions, _ = ndimage.label(
        read_labels(shared_data / "ms_lesions/lesions.nii.gz").data[box], np.ones((3, 3, 3))
    )
    marked = lesions == 1 + np.argsort(-np.bincount(lesions.ravel())[1:])[rank]
    unmarked = (lesions > 0) & ~marked
    labels = propagated(image[box], np.where(unmarked, -1, strokes_on(marked)))
    assert (labels[unmarked] == 0).mean() < 0.05
    assert (labels[lesions == 0] == 0).mean() > 0.1


@pytest.mark.real_data
def test_a_hippocampus_painted_in_the_middle_is_not_background_at_its_ends(shared_data):
    dataset = load_dataset(shared_data / "hippocampus/scribbles.yaml")
    for case in dataset.cases[:5]:
        image, truth = (
            read_image(case.image),
            read_labels(shared_data / "hippocampus/train/labels" / case.image.name),
        )
        ends = np.abs(np.indices(truth.data.shape)[1] - truth.data.shape[1] / 2) > 6
        strokes = np.where(ends, -1, read_annotation(case, dataset.classes, image.grid))
        assert (propagated(image.data[0], strokes)[ends & (truth.data > 0)] == 0).mean() < 0.005
