import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec

from monai_weaksup.errors import InputError
from monai_weaksup.io import find_scans, read_channels, read_image, scan_name

NAMED = ("_t1", "_post_t1")


@pytest.mark.parametrize(
    ("files", "channels", "expected"),
    [
        ("a1_0000 a1_0001 a2_0000 a2_0001", None, "a1_0000 a2_0000"),
        ("case_0000 case_0001", None, "case_0000 case_0001"),
        ("a1_0001 a1_0002", None, "a1_0001 a1_0002"),
        ("a1_0000 a1_0001", (), "a1_0000 a1_0001"),
        ("a_t1 a_post_t1 b_t1 b_post_t1", NAMED, "a_t1 b_t1"),
    ],
)
def test_a_scan_is_listed_by_its_first_channel(tmp_path, files, channels, expected):
    for name in files.split():
        (tmp_path / f"{name}.nii.gz").touch()
    assert [scan_name(path) for path in find_scans([tmp_path], channels=channels)] == expected.split()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a_t1", "a_post_t1.nii does not exist"), ("a_post_t1", "a_t1.nii does not exist"), ("a", "no channel")],
)
def test_a_missing_channel_is_named(tmp_path, name, cause):
    (tmp_path / f"{name}.nii").touch()
    with pytest.raises(InputError, match=cause):
        find_scans([tmp_path], channels=NAMED)
    for ending in NAMED:
        (tmp_path / f"b{ending}.nii").touch()
    rejected = {}
    assert find_scans([tmp_path], channels=NAMED, reject=rejected.__setitem__) == [tmp_path / "b_t1.nii"]
    assert [cause in str(error) for error in rejected.values()] == [True]


def test_channels_are_aligned_by_affine(tmp_path, scan):
    image = nib.Nifti1Image(scan.data, scan.affine)
    turned, cropped = image.as_reoriented([[2, -1], [0, 1], [1, -1]]), image.slicer[2:]
    for index, each in enumerate([image, image, turned, cropped]):
        nib.save(each, tmp_path / f"a1_000{index}.nii")
    padded = np.where(np.arange(6)[:, None, None] < 2, scan.data[2:].min(), scan.data)
    np.testing.assert_array_equal(read_image(tmp_path / "a1_0000.nii").data, [*[scan.data] * 3, padded])
    assert len(read_image(tmp_path / "a1_0000.nii", channels=()).data) == 1


def test_a_coarser_channel_is_interpolated_and_a_distant_one_refused(tmp_path):
    for name, values, step, start in [("a", [0] * 5, 1, 0), ("b", [0, 20, 40], 2, 0), ("c", [0], 1, 50)]:
        affine = from_matvec(np.diag([step, 1, 1]), [start, 0, 0])
        nib.save(nib.Nifti1Image(np.int16(values)[:, None, None], affine), tmp_path / f"{name}.nii")
    assert read_channels([tmp_path / "a.nii", tmp_path / "b.nii"]).data[1].ravel().tolist() == [
        0,
        10,
        20,
        30,
        40,
    ]
    with pytest.raises(InputError, match=r"c\.nii does not overlap"):
        read_channels([tmp_path / "a.nii", tmp_path / "c.nii"])
