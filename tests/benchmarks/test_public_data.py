import runpy
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from monai_weaksup.data import load_dataset
from monai_weaksup.io import read_image, read_labels

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "public_data.py"))


def lay_out(*arguments):
    SCRIPT["main"](list(map(str, arguments)))


def names(folder):
    return sorted(file.name.removesuffix(".nii.gz") for file in folder.iterdir())


def save(path, data, zooms=(1, 1, 1)):
    """Write a file as ACDC has them, with an sform of 1 mm whatever the voxel size."""
    image = nib.Nifti1Image(data, np.diag([-1.0, -1, 1, 1]))
    image.header.set_zooms(zooms)
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)


def test_the_decathlon_task_becomes_three_data_sets_and_four_shifts(phantoms, tmp_path):
    task, out = tmp_path / "Task04_Hippocampus", tmp_path / "data" / "hippocampus"
    for kind in ("images", "labels"):
        (task / f"{kind}Tr").mkdir(parents=True)
        (task / f"{kind}Tr" / "._hippocampus_001.nii.gz").write_text("The archive has such files.")
        for seed, number in enumerate([1, 7, 19, 26]):
            source = phantoms / kind / f"patient{seed}.nii.gz"
            shutil.copy(source, task / f"{kind}Tr" / f"hippocampus_{number:03}.nii.gz")
    lay_out(tmp_path / "data", "--hippocampus", task)

    for kind, painted in (("dense", {0, 1, 2}), ("scribbles", {0, 1, 2, 3}), ("seeds", {0, 1, 2})):
        cases = load_dataset(out / f"{kind}.yaml").cases
        assert [case.name for case in cases] == ["hippocampus_001", "hippocampus_026"]
        drawn, truth = (
            read_labels(out / "train" / k / "hippocampus_001.nii.gz").data
            for k in (kind.replace("dense", "labels"), "labels")
        )
        assert set(np.unique(drawn)) == painted
        assert (drawn % 3 == truth)[drawn > 0].all()
    original = read_image(out / "val" / "images" / "hippocampus_007.nii.gz").data.ravel()
    assert names(out / "shifted") == ["bias", "contrast", "noise", "thick"]
    for shift in (out / "shifted").iterdir():
        assert (
            0.3
            < np.corrcoef(original, read_image(shift / "hippocampus_007.nii.gz").data.ravel())[0, 1]
            < 0.99
        )


@pytest.fixture
def acdc(tmp_path):
    voxels = np.arange(60, dtype=np.int16).reshape(5, 4, 3)
    for patient in ("patient001", "patient004", "patient005", "patient101"):
        for ending, data in (("_4d", voxels), ("_frame01", voxels), ("_frame01_gt", voxels % 4)):
            save(tmp_path / "scans" / patient / f"{patient}{ending}.nii.gz", data, (1.5, 1.5, 10))
        save(tmp_path / "drawn" / f"{patient}_frame01_scribble.nii.gz", voxels % 5)
    return tmp_path / "scans", tmp_path / "drawn"


def test_acdc_is_split_by_patient_and_gets_its_true_spacing(acdc, tmp_path):
    lay_out(tmp_path / "data", "--acdc", *acdc)
    out = tmp_path / "data" / "acdc"
    assert [case.name for case in load_dataset(out / "scribbles.yaml").cases] == ["patient001_frame01"]
    for kind, highest in (("images", 59), ("labels", 3), ("scribbles", 4)):
        (file,) = (out / "val" / kind).iterdir()
        assert file.name == "patient004_frame01.nii.gz"
        assert nib.affines.voxel_sizes(nib.load(file).affine) == pytest.approx([1.5, 1.5, 10])
        assert nib.load(file).get_fdata().max() == highest


def test_an_incomplete_download_leaves_nothing_and_a_second_call_replaces_nothing(acdc, tmp_path):
    with pytest.raises(SystemExit, match="patient001_frame01_scribble"):
        lay_out(tmp_path / "data", "--acdc", acdc[0])
    assert names(tmp_path / "data") == []
    lay_out(tmp_path / "data", "--acdc", *acdc)
    with pytest.raises(SystemExit, match="already exists"):
        lay_out(tmp_path / "data", "--acdc", *acdc)


def test_the_other_sets_are_copied_under_the_expected_names(tmp_path):
    copies = {
        "CycleMix/set/val/images/subject1_DE.nii.gz": "mscmr/val/images/subject1_DE.nii.gz",
        "CycleMix/set/val/labels/subject1_DE_manual.nii.gz": "mscmr/val/labels/subject1_DE_manual.nii.gz",
        "CycleMix/set/train/images/subject2_DE.nii.gz": None,
        "patient07/FLAIR_N4_regtoMNI.nii.gz": "ms_lesions/flair.nii.gz",
        "patient07/T1_N4_regtoMNI.nii.gz": "ms_lesions/t1.nii.gz",
        "patient07/T1POST_N4_regtoMNI.nii.gz": None,
        "patient07/GOLD_STANDARD_N4_regtoMNI.nii.gz": "ms_lesions/lesions.nii.gz",
    }
    for source in copies:
        (tmp_path / source).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / source).write_text(source)
    out = tmp_path / "data"
    lay_out(out, "--mscmr", tmp_path / "CycleMix", "--ms-lesions", tmp_path / "patient07")
    found = {file.read_text(): file.relative_to(out).as_posix() for file in out.rglob("*.gz")}
    assert found == {source: target for source, target in copies.items() if target}


@pytest.mark.real_data
@pytest.mark.parametrize(("name", "modulus"), [("hippocampus", 10), ("acdc", 5)])
def test_the_splits_are_those_of_the_published_figures(shared_data, name, modulus):
    for split in ("train", "val"):
        numbers = {
            SCRIPT["_number"](file) % modulus for file in (shared_data / name / split / "images").iterdir()
        }
        assert numbers == {key for key, value in SCRIPT[f"{name.upper()}_SPLIT"].items() if value == split}
