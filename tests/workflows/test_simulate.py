import json
import shutil

import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.dataset.load import load_dataset
from monai_weaksup.data.synthetic.phantom import PHANTOM_CLASSES, make_phantom
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, read_labels, write_labels, write_volume
from monai_weaksup.plan import UNLABELLED
from monai_weaksup.workflows.simulate import simulate


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    folder = tmp_path_factory.mktemp("phantoms")
    for seed in range(2):
        image, mask = make_phantom(seed)
        write_volume(folder / f"images/case{seed}.nii.gz", image)
        write_volume(folder / f"masks/case{seed}.nii.gz", mask)
    return folder


@pytest.mark.parametrize("kind", ["scribbles", "points"])
def test_the_dataset_file_is_ready_to_train_on(phantoms, tmp_path, kind):
    result = simulate(
        phantoms / "masks", out=tmp_path, kind=kind, images=phantoms / "images", class_names=PHANTOM_CLASSES
    )
    spec = load_dataset(result.dataset_file)
    assert spec.classes.names == ("background", "body", "tail")
    assert spec.classes.painted_background == result.background == 3
    for case in spec.cases:
        mask = read_labels(phantoms / f"masks/{case.name}.nii.gz")
        target = read_annotation(case, spec.classes, mask.grid)
        assert set(target.ravel()) == {UNLABELLED, 0, 1, 2}
        np.testing.assert_array_equal(target[target != UNLABELLED], mask.data[target != UNLABELLED])


def test_strokes_depend_on_the_seed_but_not_on_other_files(phantoms, tmp_path):
    def last(masks, seed):
        return read_labels(simulate(masks, out=tmp_path, seed=seed, overwrite=True).annotations[-1]).data

    together = last(phantoms / "masks", 0)
    np.testing.assert_array_equal(last(phantoms / "masks/case1.nii.gz", 0), together)
    assert not np.array_equal(last(phantoms / "masks", 1), together)


def test_each_structure_gets_a_tight_box_in_lps(tmp_path):
    mask = np.zeros((9, 9, 9), np.uint8)
    mask[1:3, 1:4, 2:6], mask[6:8, 6:8, 7] = 4, 4
    affine = from_matvec(Rotation.from_rotvec([0.3, 0.5, -0.2]).as_matrix() * [-1, 2, 3], [5, 6, 7])
    write_volume(tmp_path / "mask.nii", Volume(mask, affine))
    simulate(tmp_path / "mask.nii", out=tmp_path / "out", kind="boxes")
    markups = json.loads((tmp_path / "out/mask.mrk.json").read_text())["markups"]
    assert [(roi["type"], roi["name"]) for roi in markups] == [("ROI", "class_4")] * 2
    lps = apply_affine(affine, np.moveaxis(np.indices(mask.shape), 0, -1)) * [-1, -1, 1]
    offsets = [(lps - roi["center"]) @ np.reshape(roi["orientation"], (3, 3)) for roi in markups]
    inside = [(np.abs(o) < np.divide(r["size"], 2)).all(-1) for o, r in zip(offsets, markups, strict=True)]
    np.testing.assert_array_equal(sum(inside), mask > 0)
    np.testing.assert_allclose(markups[0]["size"], [2, 6, 12], rtol=1e-5)


def test_nothing_is_overwritten_unasked_and_masks_never(phantoms, tmp_path):
    (tmp_path / "case1.nii.gz").touch()
    with pytest.raises(InputError, match="already exists"):
        simulate(phantoms / "masks", out=tmp_path)
    assert not (tmp_path / "case0.nii.gz").exists()
    with pytest.raises(InputError, match="folder of their own"):
        simulate(phantoms / "masks", out=phantoms / "masks", overwrite=True)


@pytest.mark.parametrize(("kind", "channels"), [("points", 1), ("boxes", 2), ("descriptors", 2)])
def test_scans_may_have_a_numbered_file_per_channel(phantoms, tmp_path, kind, channels):
    for case in range(2):
        for channel in range(channels):
            shutil.copy(phantoms / f"images/case{case}.nii.gz", tmp_path / f"case{case}_000{channel}.nii.gz")
    result = simulate(phantoms / "masks", out=tmp_path / "out", kind=kind, images=tmp_path)
    cases = load_dataset(result.dataset_file).cases
    assert [case.name for case in cases] == ["case0", "case1"]
    assert all(case.is_supervised and len(case.other_channels) == channels - 1 for case in cases)


def test_a_mask_needs_its_image(phantoms, tmp_path):
    with pytest.raises(InputError, match=r"case1\.nii\.gz pairs with no image"):
        simulate(phantoms / "masks", out=tmp_path, images=phantoms / "images/case0.nii.gz")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"kind": "lines"}, "one of scribbles, points, boxes"),
        ({"seed": -1}, "at least 0"),
        ({"slice_step": 0}, "at least 1"),
        ({"axis": 3}, "0, 1 or 2"),
        ({"points": 3}, "is for points"),
        ({"kind": "boxes", "axis": 1}, "not for boxes"),
    ],
)
def test_wrong_options_are_explained(phantoms, tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        simulate(phantoms / "masks", out=tmp_path, **options)


@pytest.mark.parametrize("class_names", [None, {1: "body", 2: "tail"}])
def test_segments_are_read_by_name_whatever_their_values(phantoms, tmp_path, class_names):
    scan, mask = phantoms / "images/case0.nii.gz", make_phantom(0)[1]
    truth = mask.data.clip(max=2)
    swapped = Volume(np.array([0, 2, 1])[truth], mask.affine)
    write_labels(
        tmp_path / "in/a.seg.nrrd", Volume(truth, mask.affine), like=scan, names={1: "body", 2: "tail"}
    )
    write_labels(tmp_path / "in/b.seg.nrrd", swapped, like=scan, names={1: "tail", 2: "body"})
    for path in simulate(tmp_path / "in", out=tmp_path / "out", class_names=class_names).annotations:
        strokes = read_labels(path).data
        assert [set(truth[strokes == value]) for value in (1, 2)] == [{1}, {2}]
