import subprocess
import sys

import pytest

from monai_weaksup.errors import InputError
from monai_weaksup.io import find_scans, match_name, scan_name


def touch(folder, *names):
    for name in names:
        (folder / name).touch()


def test_scans_are_sorted_without_strays_or_repeats(tmp_path):
    touch(tmp_path, "b.nii", "a.1.nii.gz", "._a.1.nii.gz", ".DS_Store", "Thumbs.db", "b.json")
    assert [scan_name(path) for path in find_scans([tmp_path / "b.nii", tmp_path])] == ["a.1", "b"]


@pytest.mark.parametrize(
    ("files", "given", "cause"),
    [
        ([], "absent", "absent does not exist"),
        (["notes.txt", "a.seg.nrrd"], ".", "holds no scan"),
        (["a.png"], "a.png", "a.png is in no supported format"),
        (["a.nii", "b.mgz"], ".", "b.mgz is in no supported format"),
        (["a.nii", "a.nii.gz"], ".", "both named 'a'"),
    ],
)
def test_wrong_inputs_are_named(tmp_path, files, given, cause):
    touch(tmp_path, *files)
    with pytest.raises(InputError, match=cause):
        find_scans([tmp_path / given])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("case1", "case1"),
        ("case1_scribble", "case1"),
        ("case1.seg", "case1"),
        ("case1-label", "case1"),
        ("case1 (2)", "case1"),
        ("case1_t2_scribble", "case1_t2"),
        ("case1_t22", "case1"),
        ("case10", None),
        ("my_case1", None),
    ],
)
def test_the_longest_name_up_to_a_separator_matches(name, expected):
    assert match_name(name, {"case1", "case1_t2"}) == expected


def test_importing_io_loads_no_heavy_library():
    """pydicom is not among them, since nibabel imports it wherever it is installed."""
    heavy = "{'SimpleITK', 'highdicom', 'torch', 'scipy.ndimage'}"
    script = f"import sys, monai_weaksup.io; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
