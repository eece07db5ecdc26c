import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from monai_weaksup import InputError
from monai_weaksup.reports.volume_table import Row, VolumeTable


def put(path, case, volumes):
    table = VolumeTable(path)
    table.put(Row(case, f"{case}.nii", volumes, adaptation=case))
    table.save()


def rows(path):
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


@given(st.lists(st.text("=+-@'\"\t\r\n ,;aé", min_size=1, max_size=5), min_size=1, max_size=4, unique=True))
@example(["=a", "'=a", "''=a"])
def test_no_cell_is_a_formula_and_every_name_keeps_its_own_row(names):
    with TemporaryDirectory() as folder:
        path = Path(folder, "volumes.csv")
        for name in names * 2:
            put(path, name, {names[0]: 1.5})
        cells = [cell for row in rows(path) for pair in row.items() for cell in pair]
        assert not any(cell.startswith(("=", "+", "-", "@", "\t", "\r")) for cell in cells)
        table = VolumeTable(path)
        assert [row["case"] for row in table.rows] == names
        assert [table.volumes_in(row) for row in table.rows] == [{names[0]: 1.5}] * len(names)


def test_earlier_rows_and_added_columns_stay(tmp_path):
    path = tmp_path / "volumes.csv"
    path.write_text(
        "case,file,liver_ml,flags,adaptation,change\na,a.nii,2,,,-0.5\nb,b.nii,3,,,7\n", "utf-8-sig"
    )
    put(path, "b", {"liver": 100})
    put(path, "c", {"spleen": 0.000125})
    assert [(row["case"], row["liver_ml"], row["spleen_ml"], row["change"]) for row in rows(path)] == [
        ("a", "2", "", "-0.5"),
        ("b", "100", "", "7"),
        ("c", "", "0.000125", ""),
    ]


@given(st.floats(1e-15, 1e5))
def test_a_volume_of_any_size_keeps_its_digits(ml):
    with TemporaryDirectory() as folder:
        put(Path(folder, "volumes.csv"), "a", {"nucleus": ml})
        assert float(rows(Path(folder, "volumes.csv"))[0]["nucleus_ml"]) == pytest.approx(ml, rel=1e-6, abs=0)


def test_a_spreadsheets_empty_cells_go_and_somebodys_own_volumes_stay(tmp_path):
    path = tmp_path / "volumes.csv"
    path.write_text("case,file,liver_ml,flags,adaptation,manual_ml,,\r\n7,007.nii,2,,,2.5,,\r\n,,,,,,,\r\n")
    put(path, "007", {"liver": 3})
    assert [list(row.values()) for row in rows(path)] == [["007", "007.nii", "3", "", "007", "2.5"]]


def test_a_class_whose_column_was_moved_leaves_no_volume_in_an_emptied_row(tmp_path):
    (tmp_path / "volumes.csv").write_text("flags,adaptation,liver_ml,file,case\n,,2,a.nii,a\n")
    table = VolumeTable(tmp_path / "volumes.csv", ["liver"])
    assert table.volumes_in(table.rows[0]) == {"liver": 2}
    table.put(Row("a", "a.nii", {}))
    assert table.rows[0]["liver_ml"] == ""


@pytest.mark.parametrize(
    "content",
    [b"case;file;flags;adaptation\n", b"", b"\xff\x00", b"case,file,flags,adaptation,x,x\na,a.nii,,,1,2\n"],
)
def test_a_file_that_would_lose_something_is_never_replaced(tmp_path, content):
    path = tmp_path / "volumes.csv"
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"move (it|the file) away"):
        put(path, "a", {"liver": 0})
    assert path.read_bytes() == content
