import json

import nibabel as nib
import numpy as np
import pytest

from monai_weaksup.data.annotations.read import read_annotation, read_case_image
from monai_weaksup.data.dataset.load import load_dataset
from monai_weaksup.errors import InputError
from monai_weaksup.plan import UNLABELLED

FIRST = np.arange(4, dtype=np.int16).reshape(4, 1, 1)
CHANNELS = {"0": "T2", "1": "ADC"}
NUMBERED = {"imagesTr/p_0000": FIRST, "imagesTr/p_0001": -FIRST, "labelsTr/p": FIRST}
NNUNET = {"channel_names": CHANNELS, "labels": {"background": 0, "PZ": 1, "TZ": "2", "ignore": 3}}
DECATHLON = {
    "modality": CHANNELS,
    "labels": {"0": "Background", "1": "PZ", "2": "TZ", "3": "ignore"},
    "training": [{"image": "./imagesTr/p.nii.gz", "label": "./labelsTr/p.nii.gz"}],
    "test": ["./imagesTs/q.nii.gz"],
}


@pytest.fixture
def load(tmp_path):
    def load(description, files):
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            nib.save(nib.Nifti1Image(data, np.eye(4)), tmp_path / f"{name}.nii.gz")
        (tmp_path / "dataset.json").write_text(json.dumps(description), encoding="utf-8-sig")
        return load_dataset(tmp_path)

    return load


@pytest.mark.parametrize(
    ("description", "files"),
    [
        pytest.param(NNUNET, NUMBERED, id="nnU-Net 2"),
        pytest.param(DECATHLON, NUMBERED, id="nnU-Net 1"),
        pytest.param(
            DECATHLON, {"imagesTr/p": np.stack([FIRST, -FIRST], -1), "labelsTr/p": FIRST}, id="Decathlon"
        ),
        pytest.param(
            NNUNET | {"dataset": {"p": {"images": ["x/b.nii.gz", "x/a.nii.gz"], "label": "x/c.nii.gz"}}},
            {"x/b": FIRST, "x/a": -FIRST, "x/c": FIRST},
            id="nnU-Net 2 with a list",
        ),
    ],
)
def test_every_layout_gives_the_same_case(load, description, files):
    spec = load(description, files)
    (case,) = spec.cases
    image = read_case_image(case)
    assert (case.name, spec.classes.names, len(case.files)) == ("p", ("background", "PZ", "TZ"), len(files))
    np.testing.assert_array_equal(image.data, [FIRST, -FIRST])
    assert read_annotation(case, spec.classes, image.grid).ravel().tolist() == [0, 1, 2, UNLABELLED]


def test_regions_are_trained_as_their_values(load):
    description = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "whole": [1, 2], "core": [2]}}
    spec = load(description, {"imagesTr/p_0000": FIRST, "labelsTr/p": FIRST})
    assert (spec.classes.names, spec.modality) == (("background", "class_1", "core"), ("ct",))
    assert spec.cases[0].annotations[0].unlabelled is None


@pytest.mark.parametrize(
    ("description", "absent", "cause"),
    [
        (NNUNET, "imagesTr/p_0001", "p_0001.nii.gz does not exist"),
        (DECATHLON, "labelsTr/p", "p.nii.gz does not exist"),
        (NNUNET | {"channel_names": {"0": "T2"}}, "", "p_0001.nii.gz is no channel"),
        (NNUNET | {"labels": {"a": "n/a"}}, "", "'a' needs a whole number"),
        ({"channel_names": CHANNELS}, "", "'labels' is missing"),
        (DECATHLON | {"labels": {"1": "a", "2": "a"}}, "", "both named 'a'"),
        (NNUNET | {"labels": {"$a": 1}}, "", "would run as code"),
    ],
)
def test_a_faulty_task_is_named(load, description, absent, cause):
    with pytest.raises(InputError, match=rf"dataset\.json: .*{cause}"):
        load(description, {name: data for name, data in NUMBERED.items() if name != absent})
