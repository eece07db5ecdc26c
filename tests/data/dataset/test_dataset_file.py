import numpy as np
import pytest

from monai_weaksup.data.cases import AnnotationSource
from monai_weaksup.data.dataset.load import load_dataset
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, write_volume
from monai_weaksup.plan import UNLABELLED, LabelSpace

TEXT = """\
images: images
annotations: strokes
classes: {background: 3, tail: 7, body: 1}
unlabelled: 0
"""


@pytest.fixture
def load(tmp_path):
    for name in ("images/a1", "images/a10", "images/b", "strokes/a1_drawn", "masks/a10", "others/a100"):
        write_volume(tmp_path / f"{name}.nii.gz", Volume(np.zeros((2, 2, 2), np.uint8), np.eye(4)))

    def load(text, encoding="utf-8"):
        (tmp_path / "data.yaml").write_bytes(text.encode(encoding))
        return load_dataset(tmp_path / "data.yaml")

    return load


def test_classes_cases_and_priors_are_read(load, tmp_path):
    spec = load(TEXT + "modality: CT\npriors:\n  body: {volume_ml: [1, 2.5e1]}")
    assert spec.classes == LabelSpace(("background", "body", "tail"), (0, 1, 7), painted_background=3)
    assert [case.name for case in spec.cases] == ["a1", "a10", "b"]
    strokes = AnnotationSource(tmp_path / "strokes/a1_drawn.nii.gz", 0)
    assert [case.annotations for case in spec.cases] == [(strokes,), (), ()]
    assert spec.priors["body"].volume_ml == (1, 25)
    assert spec.modality == ("ct",)


@pytest.mark.parametrize("none", ["none", "None", "null", "~", "'none'"])
def test_each_source_may_have_its_own_unlabelled(load, none):
    spec = load(TEXT.replace("strokes", f"[strokes, {{path: masks, unlabelled: {none}}}]"))
    assert [[source.unlabelled for source in case.annotations] for case in spec.cases] == [[0], [None], []]


def test_zero_is_background_only_in_a_full_mask(load):
    classes = load(TEXT.replace("background: 3, ", "")).classes
    assert classes.channels_by_value(None) == {0: 0, 1: 1, 7: 2}
    assert classes.channels_by_value(0) == {0: UNLABELLED, 1: 1, 7: 2}
    assert 0 not in classes.channels_by_value(255)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_means_the_same(load, encoding):
    windows = TEXT.replace("strokes", ".\\strokes\\").replace("background", "Background")
    assert load(windows.replace("\n", "\r\n"), encoding) == load(TEXT)


def test_names_that_look_like_other_types_stay_text(load):
    assert load(TEXT.replace("body", "no").replace("tail", "1")).classes.names == ("background", "no", "1")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (TEXT, "", "expected 'key: value' entries"),
        ("unlabelled", "unlabeled", r"unknown key 'unlabeled'. Did you mean 'unlabelled'\?"),
        ("unlabelled: 0", "", "'unlabelled' is missing"),
        ("unlabelled: 0", "unlabelled:", "'unlabelled' has no value"),
        ("unlabelled: 0", "unlabelled: 7", "7 is both 'tail' and 'unlabelled'"),
        ("background: 3", "background: 0", "0 is both 'background' and 'unlabelled'"),
        ("unlabelled: 0", "unlabelled: 0\nunlabelled: 4", "line 5: 'unlabelled' appears twice"),
        ("images: images\n", "", "'images' is missing"),
        ("images: images", "images: scans", "scans does not exist"),
        ("images: images", "images: [images", "invalid YAML on line 2"),
        ("strokes", "others", "a100.nii.gz pairs with no image"),
        ("strokes", "images", "both an image and an annotation"),
        ("strokes", "[{paht: strokes}]", r"annotations: unknown key 'paht'. Did you mean 'path'\?"),
        ("tail: 7", "body: 7", "'body' appears twice"),
        ("tail: 7", "Body: 7", "listed twice"),
        ("tail: 7", "tail: 1", "'tail' and 'body' both have the value 1"),
        ("tail: 7", "tail: 0", "'tail' has the value 0"),
        ("tail: 7", "tail: 1.5", "classes.tail: .*integer.*1.5"),
        ("tail: 7", "tail: -2", "classes.tail: .*greater"),
        (", tail: 7, body: 1", "", "besides the background"),
        ("strokes", "[others, masks, others]", "a100.nii.gz pairs with no image, nor do a100"),
        (TEXT, TEXT + "channels: [_a, _a]", "channels: expected a different end"),
        (TEXT, TEXT + "patients: '('", "patients: expected a regular expression"),
        (TEXT, TEXT + "patients: 'a.'", "no patient in the name 'b'"),
        (TEXT, TEXT + "patients: {x: [a11]}", "'a11' is no case"),
        (TEXT, TEXT + "patients: {x: a1, y: a1}", "belongs to both"),
        (TEXT, TEXT + "validation: {images: images, references: masks}", "a1.nii.gz has no reference"),
        (TEXT, TEXT + "modality: xray", "modality: .*'pet' or 'other'"),
        (TEXT, TEXT + "priors: {tial: {volume_ml: [1, 2]}}", r"Did you mean 'tail'\?"),
        (TEXT, TEXT + "priors: {tail: {volume: [1, 2]}}", r"Did you mean 'volume_ml'\?"),
        (TEXT, TEXT + "priors: {tail: {volume_ml: [2, 1]}}", "smallest, largest"),
        (TEXT, TEXT + "priors: {tail: {volume_ml: [1,5, 2,5]}}", "two numbers"),
        (TEXT, TEXT + "priors: {tail: {volume_ml: [1, nan]}}", "finite"),
    ],
)
def test_a_mistake_gives_one_line_with_file_and_cause(load, old, new, cause):
    with pytest.raises(InputError, match=rf"data\.yaml: .*{cause}") as error:
        load(TEXT.replace(old, new))
    assert "\n" not in str(error.value)


def test_an_unreadable_file_is_named(load, tmp_path):
    with pytest.raises(InputError, match=r"absent\.yaml: .*cannot be read"):
        load_dataset(tmp_path / "absent.yaml")
    with pytest.raises(InputError, match="UTF-8"):
        load(TEXT.replace("tail", "côté"), "cp1252")


def touch(folder, names):
    folder.mkdir(exist_ok=True)
    for name in names.split():
        (folder / f"{name}.nii").touch()


@pytest.mark.parametrize(
    ("names", "key", "expected"),
    [
        ("a1_t1 a1_flair", "channels: [_t1, _flair]", {"a1": ["a1_t1", "a1_flair"]}),
        ("a1_0000 a1_0001", "", {"a1": ["a1_0000", "a1_0001"]}),
        ("a1_0000", "", {"a1": ["a1_0000"]}),
    ],
)
def test_channels_make_one_case(load, tmp_path, names, key, expected):
    touch(tmp_path / "scans", names)
    cases = load(TEXT.replace(": images", ": scans") + key).cases
    assert {
        case.name: [path.stem for path in (case.image, *case.other_channels)] for case in cases
    } == expected


def test_numbered_cases_are_not_channels(load, tmp_path):
    for folder in ("scans", "drawn"):
        touch(tmp_path / folder, "t1_0000 t1_0001")
    cases = load(TEXT.replace(": images", ": scans").replace("strokes", "drawn")).cases
    assert [(case.name, case.other_channels) for case in cases] == [("t1_0000", ()), ("t1_0001", ())]


def test_patients_are_evident_from_common_names(load, tmp_path):
    touch(tmp_path / "images", "patient001_frame01 patient001_frame12 site1_007 sub-ab_ses-2 compat12_a")
    patients = [case.patient for case in load(TEXT).cases]
    assert patients == ["a1", "a10", "b", "compat12", "patient001", "patient001", "site1_007", "sub-ab"]


@pytest.mark.parametrize(
    ("name", "patient"),
    [
        ("P001_ED", "P001"),
        ("p7-2", "p7"),
        ("0042_pre_contrast", "0042"),
        ("heart_017_frame09", "heart_017"),
        ("OAS1_0001_MR1", "OAS1_0001"),
        ("NICU_001-VISIT_01", "NICU_001"),
        ("ID88_2021-03-04", "ID88"),
        ("BraTS20_Training_001", "BraTS20_Training_001"),
        ("cohort2019_smith", "cohort2019_smith"),
        ("T2_smith", "T2_smith"),
        ("site01_007", "site01_007"),
    ],
)
def test_a_number_that_only_a_phase_or_a_visit_follows_is_the_patient(load, tmp_path, name, patient):
    touch(tmp_path / "images", name)
    assert {case.name: case.patient for case in load(TEXT).cases}[name] == patient


@pytest.mark.parametrize(
    ("rule", "expected"), [("'^[a-z]'", "a a b"), (r"'(.)\d*$'", "a a b"), ("{jo: [a1, b]}", "jo a10 jo")]
)
def test_patients_follow_a_pattern_or_a_list(load, rule, expected):
    assert [case.patient for case in load(f"{TEXT}patients: {rule}").cases] == expected.split()


def test_validation_cases_have_full_masks_and_are_not_trained_on(load, tmp_path):
    touch(tmp_path / "held", "v")
    touch(tmp_path / "truth", "v_manual")
    spec = load(TEXT + "validation: {images: held, references: truth}")
    assert [case.annotations for case in spec.validation] == [
        (AnnotationSource(tmp_path / "truth/v_manual.nii", None),)
    ]
    assert spec.cases == load(TEXT).cases
