import json

import nibabel as nib
import nrrd
import numpy as np
import pytest

from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, write_labels
from monai_weaksup.workflows.evaluate import evaluate


def cube(shift=0, value=1):
    mask = np.zeros((16, 8, 8), np.int16)
    mask[2 + shift : 6 + shift, 2:6, 2:6] = value
    return nib.Nifti1Image(mask, np.diag([2, 1, 5, 1]))


@pytest.fixture
def score(tmp_path):
    def score(predictions, references, **options):
        for folder, images in (("predictions", predictions), ("references", references)):
            (tmp_path / folder).mkdir()
            for name, image in images.items():
                nib.save(image, tmp_path / folder / f"{name}.nii.gz")
        return evaluate(tmp_path / "predictions", tmp_path / "references", **options)

    return score


def test_scores_are_in_millimetres_and_millilitres(score):
    result = score({"a": cube(1)}, {"a": cube()}, class_names={1: "body"})
    body = result.cases["a"]["body"]
    assert (body.dice, body.hausdorff95_mm, body.surface_dice, body.volume_error_ml) == (0.75, 2, 1, 0)
    assert body.reference_ml == pytest.approx(0.64)
    assert (result.mean_dice, result.notes) == (0.75, [])


def test_files_are_aligned_by_affine(score):
    turned = cube().as_reoriented([[0, -1], [2, 1], [1, 1]])
    assert score({"a": turned, "b": cube().slicer[1:7]}, {"a": cube(), "b": cube()}).mean_dice == 1


def test_a_cropped_reference_does_not_hide_false_positives(score):
    assert score({"a": cube(2)}, {"a": cube().slicer[2:6]}).mean_dice == 0.5


def test_empty_classes_follow_the_stated_rule(score):
    empty = cube(value=0)
    result = score(
        {"right": cube(), "missed": empty, "spurious": cube(value=5), "neither": empty},
        {"right": cube(), "missed": cube(), "spurious": empty, "neither": empty},
    )
    report = json.loads(json.dumps(result.to_json(), allow_nan=False))
    assert report["cases"]["neither"] == {}
    assert report["cases"]["missed"]["class_1"]["volume_error_ml"] == pytest.approx(-0.64)
    summaries = [
        (c["dice"], c["hausdorff95_mm"], c["missed"], c["spurious"]) for c in report["classes"].values()
    ]
    assert summaries == [(0.5, 0, 1, 0), (0, None, 0, 1)]
    assert report["mean_dice"] == 0.25
    assert "Hausdorff" in report["notes"][0]


@pytest.mark.parametrize(
    ("options", "dice", "fate"), [({"missing_as_empty": False}, 1, "left out"), ({}, 0.5, "scored as empty")]
)
def test_unpaired_files_are_reported(score, options, dice, fate):
    result = score({"a": cube(), "c": cube()}, {"a": cube(), "b": cube()}, **options)
    assert (result.mean_dice, result.missing_predictions, result.missing_references) == (dice, ("b",), ("c",))
    assert f"1 of 2 references, {fate}" in result.notes[0]


def test_either_name_may_have_a_suffix(score):
    predictions = {"a": cube(), "b_0000": cube(1), "c": cube(2), "c_probabilities": cube()}
    result = score(predictions, {"a_manual": cube(), "b": cube(), "c": cube(), "a1": cube()})
    dice = {name: scores["class_1"].dice for name, scores in result.cases.items()}
    assert dice == {"a1": 0, "a_manual": 1, "b": 0.75, "c": 0.5}


def test_two_files_pair_whatever_their_names(tmp_path):
    nib.save(cube(1), tmp_path / "mine.nii")
    nib.save(cube(), tmp_path / "theirs.nii")
    assert evaluate(tmp_path / "mine.nii", tmp_path / "theirs.nii").mean_dice == 0.75


@pytest.mark.parametrize(
    ("predictions", "references", "options", "cause"),
    [
        ({"a": cube()}, {"b": cube()}, {}, "No name in"),
        ({"a": cube()}, {"a_x": cube(), "a_y": cube()}, {}, "both pair with"),
        ({"a": cube(value=0)}, {"a": cube(value=0)}, {}, "nothing to score"),
        ({"a": cube(value=np.arange(64).reshape(4, 4, 4))}, {"a": cube()}, {}, "looks like an image"),
        ({"a": cube(value=-1000)}, {"a": cube()}, {}, "Is it an image"),
        ({"a": nib.Nifti1Image(cube().dataobj, np.eye(4))}, {"a": cube()}, {}, "another affine"),
        ({"a": cube()}, {"a": cube()}, {"tolerance_mm": float("nan")}, "tolerance"),
        ({"a": cube(value=2)}, {"a": cube()}, {"class_names": {1: "x", 2: "x"}}, "must differ"),
    ],
)
def test_mistakes_are_explained(score, predictions, references, options, cause):
    with pytest.raises(InputError, match=cause):
        score(predictions, references, **options)


@pytest.mark.real_data
def test_a_subset_of_real_masks_is_scored_and_says_so(shared_data):
    labels = shared_data / "hippocampus/val/labels"
    result = evaluate(labels / "hippocampus_007.nii.gz", labels)
    assert result.mean_dice == 1
    assert "50 of 51" in result.notes[0]


def save_named(path, values, names):
    """Save two cubes, the second of them larger, with `values` and under `names`."""
    mask = np.zeros((16, 8, 8), np.int16)
    mask[:2], mask[8:] = values
    nib.save(nib.Nifti1Image(mask, np.eye(4)), like := path.with_name("scan.nii"))
    write_labels(path, Volume(mask, np.eye(4)), like=like, names=dict(zip(values, names, strict=True)))
    return path


def test_segments_pair_by_name_with_each_other_and_by_value_with_label_maps(tmp_path):
    plain = save_named(tmp_path / "a.mha", (1, 7), "ab")
    named = save_named(tmp_path / "b.seg.nrrd", (1, 7), ("left lung", "liver"))
    swapped = save_named(tmp_path / "c.seg.nrrd", (7, 1), ("Left_Lung", "Liver"))
    for prediction in (plain, swapped):
        result = evaluate(prediction, named)
        assert (result.mean_dice, result.class_names) == (1, ("left lung", "liver"))
    assert evaluate(plain, swapped, class_names={1: "left lung", 7: "liver"}).mean_dice == 1


def test_segments_whose_values_are_in_doubt_are_not_scored_against_a_label_map(tmp_path):
    shifted = save_named(tmp_path / "b.seg.nrrd", (1, 2), ("background", "liver"))
    with pytest.raises(InputError, match=r"b\.seg\.nrrd stores 'liver' as 2"):
        evaluate(save_named(tmp_path / "a.nii", (0, 1), "ab"), shifted)


def with_ignored(image, value, where=np.s_[:, :, ::2]):
    mask = np.array(image.dataobj)
    mask[where] = value
    return nib.Nifti1Image(mask, image.affine)


@pytest.mark.parametrize(("value", "options"), [(255, {}), (-1, {}), (4, {}), (-100, {}), (9, {"ignore": 9})])
def test_voxels_that_were_not_annotated_count_for_nothing(score, value, options):
    references = {"a": with_ignored(cube(), value), "b": with_ignored(cube(), value, np.s_[6:8, 2:6, 2:6])}
    result = score({"a": cube(1), "b": cube(1)}, references, tolerance_mm=0, **options)
    assert result.class_names == ("class_1",)
    assert [scores["class_1"].dice for scores in result.cases.values()] == [0.75, 2 * 3 / (3 + 4)]
    assert f"{value} counts as not annotated" in result.notes[0]


def test_a_face_towards_an_ignored_voxel_is_no_surface(score):
    reference = with_ignored(cube(), 255, np.s_[:, :, [0, 2, 4, 6]])
    result = score({"a": cube(1)}, {"a": reference}, tolerance_mm=0).cases["a"]["class_1"]
    assert result.surface_dice == 6 / 12  # On each slice the two rings of 12 voxels share 6.


def test_a_value_that_may_be_a_class_or_not_is_asked_about(score, tmp_path):
    with pytest.raises(InputError, match=r"--ignore 255.*--class 255"):
        score({"a": cube()}, {"a": with_ignored(cube(), 255, np.s_[2:4, 2:6, 2:6])})
    folders = tmp_path / "predictions", tmp_path / "references"
    assert evaluate(*folders, ignore=255).mean_dice == 1
    assert evaluate(*folders, class_names={255: "cyst"}).classes["cyst"].missed == 1


@pytest.mark.parametrize(("value", "where"), [(99, np.s_[2:4, 2:6, 2:6]), (2, np.s_[:, :, 7:])])
def test_a_far_value_or_a_missed_slab_is_asked_about_too(score, value, where):
    with pytest.raises(InputError, match=f"--ignore {value}"):
        score({"a": cube()}, {"a": with_ignored(cube(), value, where)})


def test_a_missed_layer_of_a_2d_image_is_a_class(score):
    layers = np.zeros((20, 20, 1), np.uint8)
    layers[:, 5:9], layers[:, 9:12] = 1, 2
    found, true = (nib.Nifti1Image(labels, np.eye(4)) for labels in (layers % 2, layers))
    assert score({"a": found}, {"a": true}).mean_dice == 0.5


def test_255_is_the_class_of_a_binary_mask(score):
    reference = with_ignored(cube(), 255, np.asarray(cube().dataobj) > 0)
    assert score({"a": with_ignored(cube(), 0, ...)}, {"a": reference}).classes["class_255"].missed == 1


def save_layers(path, tumour):
    """Save a liver of 8 x 4 x 4 voxels and a tumour across it, each in a layer of its own."""
    layers = np.zeros((2, 16, 8, 8), np.uint8)
    layers[0, 2:10, 2:6, 2:6] = layers[1, tumour, 2:6, 2:6] = 1
    header = {
        "space": "right-anterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([[np.nan] * 3, np.eye(3)]),
        "space origin": np.zeros(3),
    }
    for layer, name in enumerate(["liver", "tumour"]):
        fields = {"ID": name, "Name": name, "Layer": str(layer), "LabelValue": "1"}
        header |= {f"Segment{layer}_{key}": text for key, text in fields.items()}
    nrrd.write(str(path.with_suffix(".seg.nrrd")), layers, header)
    flat = np.where(layers[1], 2, layers[0]).astype(np.uint8)
    nib.save(nib.Nifti1Image(flat, np.eye(4)), path.with_suffix(".nii"))


@pytest.mark.parametrize(
    ("found", "true"), [(".seg.nrrd",) * 2, (".nii", ".seg.nrrd"), (".seg.nrrd", ".nii")]
)
@pytest.mark.parametrize(("tumours", "dice"), [(np.s_[3:5, 4:8], 1 / 3), (np.s_[8:11, 8:11], 1)])
def test_an_organ_is_scored_whole_whatever_lies_in_it(tmp_path, found, true, tumours, dice):
    for name, tumour in zip("ab", tumours, strict=True):
        save_layers(tmp_path / name, tumour)
    result = evaluate(tmp_path / f"a{found}", tmp_path / f"b{true}").classes
    assert (result["liver"].dice, result["liver"].absolute_volume_error_ml) == (1, 0)
    assert result["tumour"].dice == pytest.approx(dice)
