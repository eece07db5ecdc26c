import shutil

import numpy as np
import pytest
import yaml

from monai_weaksup import InputError, check
from monai_weaksup.data import load_dataset
from monai_weaksup.data.draft.writing import write_draft
from monai_weaksup.io import Grid, Volume, read_labels, write_boxes, write_labels, write_volume


def copy(phantoms, root, *folders):
    for folder in folders:
        shutil.copytree(phantoms / folder, root / folder, ignore=shutil.ignore_patterns("*.yaml"))
    return root


def draft(root, *answers):
    """Return the draft's content, and the likely answer to each question. All answers must be used."""
    asked, left = [], list(answers)
    write_draft(root, root / "draft.yaml", lambda question: asked.append(question.likely) or left.pop(0))
    assert not left
    assert all(case.annotations for case in load_dataset(root / "draft.yaml").cases)
    return yaml.safe_load((root / "draft.yaml").read_text("utf-8")), asked


def test_strokes_on_zero_need_two_answers_which_the_files_suggest(phantoms, tmp_path):
    content, likely = draft(copy(phantoms, tmp_path, "images", "scribbles"), "unpainted", "3")
    assert likely == ["unpainted", "3"]
    assert content == {
        "images": "images",
        "annotations": "scribbles",
        "classes": {"class_1": 1, "class_2": 2, "background": 3},
        "unlabelled": 0,
    }


def test_rival_annotations_are_a_choice_and_validation_folders_are_left_out(phantoms, tmp_path):
    copy(phantoms, tmp_path / "train", "images", "labels", "scribbles")
    copy(phantoms, tmp_path / "val", "images", "labels")
    content, likely = draft(tmp_path, "train/labels", "background")
    assert likely == ["train/scribbles", "background"]
    assert [content[key] for key in ("images", "annotations", "unlabelled")] == [
        "train/images",
        "train/labels",
        "none",
    ]


def test_strokes_and_masks_together_keep_their_own_meaning_of_zero(phantoms, tmp_path):
    draft(copy(phantoms, tmp_path, "images", "labels", "scribbles"), "all", "background", "unpainted", "3")
    sources = load_dataset(tmp_path / "draft.yaml").cases[0].annotations
    assert {source.path.parent.name: source.unlabelled for source in sources} == {
        "labels": None,
        "scribbles": 0,
    }


@pytest.mark.parametrize("ignore", [4, 255, -1])
def test_strokes_on_an_ignore_value_need_no_answer(phantoms, tmp_path, ignore):
    for path in (copy(phantoms, tmp_path, "images", "scribbles") / "scribbles").glob("*.nii.gz"):
        strokes = read_labels(path)
        write_volume(path, Volume(np.choose(strokes.data, [ignore, 1, 2, 0]), strokes.affine))
    content, _ = draft(tmp_path)
    assert (content["unlabelled"], content["classes"]) == (
        ignore,
        {"background": 0, "class_1": 1, "class_2": 2},
    )


def test_slicers_files_beside_their_scans_bring_their_names_and_need_no_answer(phantoms, tmp_path):
    names = {1: "Head: 1", 2: "no", 3: "Background"}
    for case in ("patient0", "patient1"):
        (tmp_path / case).mkdir()
        scan = shutil.copy(phantoms / "images" / f"{case}.nii.gz", tmp_path / case)
        strokes = read_labels(phantoms / "scribbles" / f"{case}.nii.gz")
        write_labels(tmp_path / case / f"{case}.seg.nrrd", strokes, like=scan, names=names)
    draft(tmp_path)
    assert load_dataset(tmp_path / "draft.yaml").classes.names == ("background", "Head: 1", "no")


def test_boxes_bring_their_names_without_slicers_counters(phantoms, tmp_path):
    box = Grid((2, 2, 2), np.eye(4))
    names = ["rib_1", "rib_2", "liver_1", "liver", "Liver-2"]
    copy(phantoms, tmp_path, "images")
    for scan in (tmp_path / "images").iterdir():
        write_boxes(tmp_path / "boxes" / f"{scan.name[:8]}.mrk.json", [(name, box) for name in names])
    assert draft(tmp_path)[0]["classes"] == {"rib_1": 1, "rib_2": 2, "liver": 3}


def test_label_maps_beside_scans_and_a_file_per_channel_are_told_apart(phantoms, tmp_path):
    for root in (tmp_path / "mixed", tmp_path / "channels" / "scans", tmp_path / "channels" / "masks"):
        root.mkdir(parents=True)
    for case in ("patient0", "patient1"):
        image, mask = (phantoms / kind / f"{case}.nii.gz" for kind in ("images", "labels"))
        for name in ("mixed/{}", "channels/scans/{}_t1", "channels/scans/{}_t2"):
            shutil.copy(image, tmp_path / f"{name.format(case)}.nii.gz")
        for name in ("mixed/{}_seg", "channels/masks/{}"):
            shutil.copy(mask, tmp_path / f"{name.format(case)}.nii.gz")
    assert draft(tmp_path / "mixed", "background")[0]["images"] == ["patient0.nii.gz", "patient1.nii.gz"]
    assert draft(tmp_path / "channels", "background")[0]["channels"] == ["_t1", "_t2"]


def test_without_anybody_to_ask_the_meaning_of_zero_is_never_guessed(phantoms, tmp_path):
    root, out = copy(phantoms, tmp_path / "data", "images", "labels"), tmp_path / "out"
    with pytest.raises(InputError, match=r"dataset\.yaml is drafted(.|\n)*It looks like: background"):
        check(root, out=out)
    with pytest.raises(InputError, match="unlabelled"):
        load_dataset(out / "dataset.yaml")
    (out / "dataset.yaml").write_text((out / "dataset.yaml").read_text().replace("'?'", "none"))
    with pytest.raises(InputError, match="already exists"):
        check(root, out=out)
    assert check(out, out=out).audit.at("error") == []


@pytest.mark.parametrize(("folders", "message"), [((), "no scans"), (("images",), "no annotations")])
def test_a_folder_that_lacks_one_side_is_refused(phantoms, tmp_path, folders, message):
    with pytest.raises(InputError, match=message):
        draft(copy(phantoms, tmp_path, *folders))


@pytest.mark.real_data
def test_a_dicom_seg_finds_its_series_whatever_they_are_called(shared_data, tmp_path):
    shutil.copytree(shared_data / "formats" / "dcmqi" / "ct-3slice", tmp_path / "scans" / "first")
    shutil.copy(shared_data / "formats" / "dcmqi" / "liver.dcm", tmp_path)
    content, _ = draft(tmp_path, "background")
    assert (content["images"], content["classes"]) == ("scans/first", {"Liver": 1})


def test_full_masks_of_a_thin_structure_are_not_taken_for_strokes(tmp_path):
    mask = np.zeros((20, 20, 12), np.uint8)
    mask[4:16, 4:16, 5] = 1
    for seed in range(2):
        scan = np.random.default_rng(seed).normal(100, 10, (1, *mask.shape)) + 50 * mask
        write_volume(tmp_path / "images" / f"case{seed}.nii", Volume(scan, np.eye(4)))
        write_volume(tmp_path / "labels" / f"case{seed}.nii", Volume(mask, np.eye(4)))
    assert draft(tmp_path, "background")[1] == ["background"]
