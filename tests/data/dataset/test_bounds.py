import math

import numpy as np
import pytest

from monai_weaksup import InputError
from monai_weaksup.data import load_dataset
from monai_weaksup.data.cases import range_of
from monai_weaksup.data.dataset.descriptor_table import read_table, write_table
from monai_weaksup.plan import LabelSpace

CLASSES = LabelSpace(("background", "liver", "=cyst"), (0, 1, 2))
CLEAN = "case,class,volume_ml\n007,liver,1500.5\n"


def table(tmp_path, content):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, ["007", "b"], CLASSES)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeffCase,Class,Volume_mL\r\n007.nii.gz,Liver,1500.5\r\n,,\r\n",
        "case;class;volume_ml;\n7;liver;1500,5;\n",
        'case\tclass\tvolume_ml\n"007"\t liver \t1.5005E+03',
        "\nvolume_ml_max, class, case, volume_ml_min\n1650.55, liver, 007, 1350.45\n",
    ],
)
def test_a_table_reads_the_same_however_a_spreadsheet_saved_it(tmp_path, content):
    assert range_of(table(tmp_path, content)["007"], "volume", 1) == pytest.approx((1350.45, 1650.55))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.replace("1500.5", '"1,500"'), "thousands or decimals"),
        (CLEAN.replace("1500.5", "1500,5"), "a cell has no column"),
        (CLEAN.replace("1500.5", "n/a"), "line 2: volume_ml must be a number"),
        (CLEAN.replace("1500.5", "-1"), "must not be negative"),
        (CLEAN.replace("liver", "livre"), "Did you mean 'liver'"),
        (CLEAN.replace("volume_ml", "volume"), "Did you mean 'volume_ml'"),
        (CLEAN.replace("007", "c"), "no image is named 'c'"),
        (CLEAN + "007,liver,3\n", "described twice"),
        ("case,class,present,volume_ml\nb,liver,no,3\n", "contradict"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        ("", "needs a column 'case'"),
    ],
)
def test_a_wrong_table_is_explained(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        table(tmp_path, content)


def test_tags_become_bounds_on_volume(tmp_path):
    bounds = table(tmp_path, "case,class,present\n007,liver,TRUE\nb,liver,no\n")
    low, high = range_of(bounds["007"], "volume", 1)
    assert 0 < low < 0.01
    assert high == math.inf
    assert range_of(bounds["b"], "volume", 1) == (0, 0)


def test_a_written_name_is_no_formula_and_reads_back(tmp_path):
    write_table(tmp_path / "t.csv", {("b", "=cyst"): {"volume_ml": 10}})
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "b,'=cyst,10"
    assert range_of(read_table(tmp_path / "t.csv", ["b"], CLASSES)["b"], "volume", 2) == (9, 11)


@pytest.fixture
def load(make_dataset, tmp_path):
    def load(priors, rows="case,class,present\nc0,a,yes"):
        (tmp_path / "t.csv").write_text(rows)
        pairs = [(np.ones((4, 4, 4)), np.zeros((4, 4, 4)))] * 2
        extra = f"descriptors: t.csv\npriors: {priors}"
        return load_dataset(make_dataset(pairs, classes="{background: 0, a: 1, b: 2}", extra=extra))

    return load


def test_a_row_narrows_the_population_and_absence_overrides_it(load):
    rows = "case,class,volume_ml_min,present\nc0,a,2,\nc1,a,,no"
    first, second = load("{a: {volume_ml: [1, 3], surface_mm2: [900, 2000]}}", rows).cases
    assert range_of(first.bounds, "volume", 1) == (2, 3)
    assert second.bounds == (("volume", 1, 0, 0, 0),)


@pytest.mark.parametrize(
    ("priors", "cause"),
    [
        ("{a: {volume_ml: [10, 20], surface_mm2: [1, 500]}}", "even a ball of 10 mL"),
        ("{a: {spread_major_mm: [1, 2], spread_minor_mm: [3, 4]}}", "along a longer axis"),
        (
            "{a: {volume_ml: [1, 2], volume_ratio: {b: [3, 4]}}, b: {volume_ml: [1, 2]}}",
            "no volumes in range",
        ),
        ("{a: {volume_ratio: {b: [2, 3]}}, b: {volume_ratio: {a: [2, 3]}}}", "contradicts that of"),
        ("{a: {box_fill: [0.5, 1.5]}}", "less than or equal to 1"),
    ],
)
def test_impossible_priors_are_refused(load, priors, cause):
    with pytest.raises(InputError, match=cause):
        load(priors)


def test_a_row_outside_the_population_is_refused(load):
    with pytest.raises(InputError, match=r"c0: .* at least 9 and at most 3"):
        load("{a: {volume_ml: [1, 3]}}", "case,class,volume_ml\nc0,a,10")
