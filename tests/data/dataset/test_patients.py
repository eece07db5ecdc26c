import pytest

from monai_weaksup.data import Case
from monai_weaksup.data.dataset.patients import describe_patients, with_patients


@pytest.fixture
def cases(tmp_path):
    def named(names):
        for name in names.split():
            (tmp_path / f"{name}.nii").touch()
        return with_patients([Case(name, tmp_path / f"{name}.nii") for name in names.split()], None)

    return named


@pytest.mark.parametrize(
    "names",
    [
        "P001_ED P001_ES P001ED ED_P001 P001_1",
        "ID001_1 ID001_scan1 ID001_T1w",
        "ID7_ED ID7_ES",
        "heart_3_ED heart_3_ES",
        "heart_017_frame09 heart_017_T2w",
        "Smith_pre Smith_post",
        "A0S9V9_sa_ED A0S9V9_sa_ES",
        "2001_ED 2001_ES",
        "BraTS-GLI-00002-000 BraTS-GLI-00002-001",
        "case-2021-001_a case-2021-001_b",
        "patient2003_20190102 patient2003_20200304",
    ],
)
def test_scans_of_one_patient(cases, names):
    assert len({case.patient for case in cases(names)}) == 1


@pytest.mark.parametrize(
    "names",
    [
        "case-2021-001 case-2021-002",
        "patient_2020_17 patient_2020_18",
        "p53_mouse1 p53_mouse2",
        "P7_pup01 P7_pup02",
        "site01_alice site01_bob",
        "liver_scan1 liver_scan2",
        "Jones Jon",
        "hippocampus_001 hippocampus_002",
    ],
)
def test_scans_of_two_patients(cases, names):
    assert len({case.patient for case in cases(names)}) == 2
    assert describe_patients(cases(names)) is None


def test_names_that_may_share_a_patient_are_pointed_out(cases):
    assert "anna_a and anna_b count as two" in describe_patients(cases("anna_a anna_b ben_a ben_b"))
