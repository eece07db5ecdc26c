import numpy as np
import pytest

from monai_weaksup import InputError
from monai_weaksup.data.dataset.load import load_dataset
from monai_weaksup.io import Volume, write_labels, write_volume
from monai_weaksup.worker.dataset_folder import add_case
from monai_weaksup.worker.server import NeedsConsentError

HEAD = "# Mine\nimages: images\nannotations: strokes\n"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "set"


@pytest.fixture
def add(tmp_path, folder):
    def add(name, segments=("background", "liver"), shift=0.0, **options):
        image, strokes, affine = tmp_path / "scan.nrrd", tmp_path / "strokes.seg.nrrd", np.eye(4)
        write_volume(image, Volume(np.random.default_rng(0).random((1, 6, 6, 6)), affine))
        labels, affine[0, 3] = np.zeros((6, 6, 6), np.uint8), shift
        labels[0, 0, : len(segments)] = range(1, len(segments) + 1)
        write_labels(strokes, Volume(labels, affine), like=image, names=dict(enumerate(segments, start=1)))
        return add_case(folder, name, image, strokes, **options)

    return add


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["../../up", ".hidden", "a.seg", "3: T2 <ax>", "p_0000", "肝 $(x) 'y'"])
def test_any_name_becomes_one_paired_case_inside_the_folder(add, folder, name):
    saved = add(name)
    (case,) = load_dataset(folder).cases
    assert (case.image, saved.parent, len(case.annotations)) == (saved, folder / "images", 1)


@pytest.mark.parametrize(
    "classes",
    ["classes: {background: 9, liver: 1}  # Kept\n", "classes:\n    background: 9\n    liver: 1  # Kept\n"],
)
def test_a_new_class_takes_consent_and_keeps_the_users_edits(add, folder, classes):
    add("a")
    (folder / "dataset.yaml").write_text(f"{HEAD}{classes}unlabelled: 0\n")
    before, segments = contents(folder), ("Liver_1", "background", 'cyst, "big": {1}')
    with pytest.raises(NeedsConsentError, match="add the class 'cyst"):
        add("b", segments)
    assert contents(folder) == before
    add("b", segments, consent=True)
    classes = load_dataset(folder).classes
    assert (classes.names, classes.values) == (("background", "liver", segments[2]), (0, 1, 2))
    assert (folder / "dataset.yaml").read_text().count("#") == 2


def test_a_later_case_may_be_all_background(add, folder):
    add("a")
    add("b", ["background"])
    assert len(load_dataset(folder).cases) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": " "}, "Give the case a name"),
        ({"segments": ["liver"]}, "no strokes in a segment named 'background'"),
        ({"segments": ["background"]}, "at least one class besides"),
        ({"segments": ["background", "$liver"]}, "would run as code"),
        ({"segments": ["background", "cyst #2"]}, "'cyst #2' has a #"),
        ({"shift": 50}, "strokes.seg.nrrd"),
    ],
)
def test_a_case_that_would_not_train_writes_nothing(add, folder, options, message):
    with pytest.raises(InputError, match=message):
        add(**{"name": "a", **options})
    assert not folder.exists()


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("notes.txt", "", "holds other files"),
        ("images/a.nii.gz", "", "has the name 'a' already"),
        ("dataset.yaml", "images: [", "is not valid"),
        ("dataset.yaml", f"{HEAD}classes: {{liver: 1}}\nunlabelled: none", "does not read"),
    ],
)
def test_a_folder_of_something_else_is_left_alone(add, folder, file, text, message):
    (folder / file).parent.mkdir(parents=True)
    (folder / file).write_text(text)
    with pytest.raises(InputError, match=message):
        add("a", consent=True)
    assert contents(folder) == {folder / file: text.encode()}
