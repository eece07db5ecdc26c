import numpy as np
import pytest
from nibabel.affines import apply_affine

from monai_weaksup import InputError, complete, evaluate, predict
from monai_weaksup.io import Volume, read_labels, read_segment_names, write_labels, write_volume

NAME = "patient0.nii.gz"


def recoded(phantoms, path, values):
    """Write the first phantom's strokes, with `values` for unpainted, body, tail and background."""
    strokes = read_labels(phantoms / "scribbles" / NAME)
    write_volume(path, Volume(np.array(values)[strokes.data], strokes.affine))
    return path


@pytest.mark.parametrize("values", [(0, 1, 2, 3), (4, 1, 2, 0), (0, 7, 9, 1)])
def test_strokes_become_a_mask_that_keeps_their_values(phantoms, tmp_path, values):
    strokes = recoded(phantoms, tmp_path / "strokes.nii", values)
    read_as = complete(phantoms / "images" / NAME, strokes, out=tmp_path / "mask.nii")
    assert (read_as.unlabelled, read_as.background) == (values[0], values[3])
    mask, truth = read_labels(tmp_path / "mask.nii").data, read_labels(phantoms / "labels" / NAME).data
    assert np.unique(mask).tolist() == [0, *values[1:3]]
    for channel in (1, 2):
        ours, theirs = mask == values[channel], truth == channel
        assert 2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()) > 0.7


@pytest.mark.parametrize(
    ("values", "message"), [((0, 1, 0, 0), "background too"), ((0, 1, 2, 0), "--background")]
)
def test_strokes_without_background_are_refused(phantoms, tmp_path, values, message):
    with pytest.raises(InputError, match=message):
        complete(
            phantoms / "images" / NAME, recoded(phantoms, tmp_path / "s.nii", values), out=tmp_path / "m.nii"
        )


def test_the_strokes_are_never_replaced(phantoms, tmp_path):
    strokes = recoded(phantoms, tmp_path / "strokes.nii", (0, 1, 2, 3))
    with pytest.raises(InputError, match="one of the inputs"):
        complete(phantoms / "images" / NAME, strokes, out=strokes, overwrite=True)


def test_a_stroke_corrects_a_prediction_around_it_and_spares_the_rest(model, phantoms, tmp_path):
    (path,) = predict(model, phantoms / "images" / NAME, out=tmp_path / "before")
    before = read_labels(path)
    strokes = np.zeros_like(before.data)
    strokes[:, :, ::3][before.data[:, :, ::3] == 2] = 5
    write_volume(tmp_path / "strokes.nii", Volume(strokes, before.affine))
    complete(phantoms / "images" / NAME, tmp_path / "strokes.nii", out=tmp_path / NAME, model=model)
    assert (read_labels(tmp_path / NAME).data == 2).sum() < 0.2 * (before.data == 2).sum()
    assert evaluate(tmp_path / NAME, path).classes["class_1"].dice > 0.85


@pytest.mark.parametrize("background", ["Background", "Segment_3"])
def test_named_strokes_give_the_same_mask_with_their_names(phantoms, tmp_path, background):
    image, strokes = phantoms / "images" / NAME, phantoms / "scribbles" / NAME
    named = tmp_path / "strokes.seg.nrrd"
    write_labels(named, read_labels(strokes), like=image, names={1: "body", 2: "tail", 3: background})
    complete(image, strokes, out=tmp_path / "a.nii")
    complete(image, named, out=tmp_path / "b.seg.nrrd")
    np.testing.assert_array_equal(
        read_labels(tmp_path / "b.seg.nrrd").data, read_labels(tmp_path / "a.nii").data
    )
    assert read_segment_names(tmp_path / "b.seg.nrrd") == {1: "body", 2: "tail"}


def test_points_give_the_mask_of_the_voxels_that_they_lie_in(phantoms, tmp_path):
    image, strokes = phantoms / "images" / NAME, read_labels(phantoms / "scribbles" / NAME)
    rows = [
        f"1,{x},{y},{z},0,0,0,1,1,1,0,{name}-{number}\n"
        for value, name in [(3, "background"), (1, "body"), (2, "tail")]
        for number, (x, y, z) in enumerate(apply_affine(strokes.affine, np.argwhere(strokes.data == value)))
    ]
    (tmp_path / "points.fcsv").write_text("".join(["# CoordinateSystem = RAS\n", *rows]))
    complete(image, tmp_path / "points.fcsv", out=tmp_path / "a.nii")
    complete(image, phantoms / "scribbles" / NAME, out=tmp_path / "b.nii")
    np.testing.assert_array_equal(read_labels(tmp_path / "a.nii").data, read_labels(tmp_path / "b.nii").data)
