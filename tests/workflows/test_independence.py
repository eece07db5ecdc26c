from pathlib import Path

from monai_weaksup.data import Case, DatasetSpec
from monai_weaksup.data.dataset.patients import describe_patients, with_patients
from monai_weaksup.plan import LabelSpace
from monai_weaksup.workflows.independence import TRAINED_SCANS, describe_independence


def dataset_in(folder):
    names = ["P001_ED", "P001_ES", "P002_ED", "P002_ES", "P003_ED"]
    for name in names:
        (folder / f"{name}.nii").touch()
    cases = tuple(with_patients([Case(name, folder / f"{name}.nii") for name in names], None))
    return DatasetSpec(
        Path("set.yaml"), LabelSpace(("background", "a"), (0, 1)), cases[:2], validation=cases[2:]
    )


def test_the_grouping_is_announced(tmp_path):
    dataset = dataset_in(tmp_path)
    assert "3 cases count as 2 patients: P002_ED and P002_ES" in describe_patients(dataset.validation)
    assert describe_patients(dataset.validation[1:]) is None


def test_only_what_is_known_is_claimed(tmp_path):
    dataset, source = dataset_in(tmp_path), tmp_path / "source"
    assert describe_independence(dataset, []) == "This training used no scan of the 2 validation patients."
    assert "is not known" in describe_independence(dataset, [source])
    listing = tmp_path / "source.run" / TRAINED_SCANS
    listing.parent.mkdir()
    listing.write_text(f"{tmp_path / 'P001_ED.nii'}\n")
    assert "is not known" in describe_independence(dataset, [source])
    listing.write_text(f"{tmp_path / 'P002_ES.nii'}\n")
    assert "2 of the 3 validation cases" in describe_independence(dataset, [source])
