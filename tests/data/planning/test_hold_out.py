import string
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup import InputError
from monai_weaksup.data import AnnotationSource, Case, DatasetSpec
from monai_weaksup.data.planning.hold_out import hold_out_patients
from monai_weaksup.plan import LabelSpace


def dataset_of(patients):
    strokes = (AnnotationSource(Path("strokes.nii"), 0),)
    cases = (Case(f"c{index}", Path("c.nii"), strokes, patient=name) for index, name in enumerate(patients))
    return DatasetSpec(Path("dataset.yaml"), LabelSpace(("background", "a"), (0, 1)), tuple(cases))


@pytest.mark.filterwarnings("ignore:Holding out")
@given(st.text("abcdefgh"), st.floats(0.3, 0.7), st.integers(0, 99))
def test_every_case_lands_on_one_side_with_its_whole_patient(patients, share, seed):
    dataset = dataset_of(patients + string.ascii_letters)
    split = hold_out_patients(dataset, share, seed=seed)
    trained, held = ({case.patient for case in side} for side in (split.cases, split.validation))
    assert trained
    assert held
    assert trained.isdisjoint(held)
    assert sorted(map(repr, split.cases + split.validation)) == sorted(map(repr, dataset.cases))
    assert split == hold_out_patients(dataset, share, seed=seed)


def held_patients(count, seed):
    split = hold_out_patients(dataset_of([f"P{number}" for number in range(count)]), 0.3, seed=seed)
    return {int(case.patient[1:]) for case in split.validation}


@pytest.mark.filterwarnings("ignore:Holding out")
@given(st.integers(2, 6) | st.integers(2, 100), st.integers(0, 99))
def test_patients_keep_their_side_as_the_set_grows(count, seed):
    later = held_patients(400, seed)
    assert len(later) == pytest.approx(120, abs=35)
    if 0 < len(expected := later & set(range(count))) < count:
        assert held_patients(count, seed) == expected
    elif not expected:
        with pytest.warns(UserWarning, match="One stands in"):
            (stand_in,) = held_patients(count, seed)
        assert held_patients(count + 1, seed) <= {stand_in, count}
    else:
        with pytest.raises(InputError, match=r"With --seed \d+ it draws"):
            held_patients(count, seed)


def test_a_share_that_is_far_off_earns_a_warning():
    with pytest.warns(UserWarning, match="draws 5 of the 8 patients"):
        hold_out_patients(dataset_of([f"patient{number:03}" for number in range(8)]), 0.25)


@pytest.mark.parametrize(
    ("patients", "share", "message"),
    [("aa", 0.5, "two patients"), ("ab", 20, "below 1"), ("ab", 0, "above 0")],
)
def test_an_impossible_split_is_refused(patients, share, message):
    with pytest.raises(InputError, match=message):
        hold_out_patients(dataset_of(patients), share)
