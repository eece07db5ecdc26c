"""The CSV file that collects predicted volumes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io.tables import NUMBER, read_table, write_table

VOLUMES = "volumes.csv"

_FIRST_COLUMNS = ["case", "file"]
_LAST_COLUMNS = ["flags", "adaptation"]
_UNIT = "_ml"
_SIGNIFICANT_DIGITS = 7


class Row(NamedTuple):
    """What the table says of one prediction.

    Attributes:
        case: The scan's name.
        file: The prediction's file name, which identifies the row. It is empty if there is none.
        volumes_ml: The volume of each class, by name.
        flags: Sentences on what is doubtful, or on why there is no prediction.
        adaptation: A sentence on how the model was adapted.
    """

    case: str
    file: str
    volumes_ml: Mapping[str, float]
    flags: str = ""
    adaptation: str = ""


class VolumeTable:
    """A CSV file with a row per prediction file, and a column in mL per class.

    A scan without a prediction has a row without a file. Rows and columns that are already in the file stay,
    also those that somebody added by hand. Text that a spreadsheet would run as a formula is stored behind
    an apostrophe.

    Args:
        path: The file, which need not exist yet.
        class_names: The model's classes, whose columns may have been moved anywhere.

    Attributes:
        columns: The header.
        rows: The cells of each row, by column.

    Raises:
        InputError: The file is no such table.
    """

    def __init__(self, path: Path, class_names: Collection[str] = ()) -> None:
        self.path, self._class_names = path, class_names
        header, *lines = (read_table(path) or [[]]) if path.exists() else [_FIRST_COLUMNS + _LAST_COLUMNS]
        width = max(map(len, [header, *lines]))
        header, *lines = (line + [""] * (width - len(line)) for line in [header, *lines])
        used = [index for index in range(width) if header[index] or any(line[index] for line in lines)]
        self.columns = [header[index] for index in used]
        self.rows = [{header[index]: line[index] for index in used} for line in lines if any(line)]
        if not {*_FIRST_COLUMNS, *_LAST_COLUMNS} <= set(self.columns):
            raise InputError(
                f"{path} already exists, and its first line lacks the columns case, file, flags and "
                "adaptation with commas between them. Save it in that form, or move it away."
            )
        if "" in self.columns or len(set(self.columns)) < len(self.columns):
            raise InputError(
                f"{path} has a column without a name of its own. Name it, or move the file away."
            )

    @property
    def classes(self) -> list[str]:
        """The names of the classes that have a column. Other volumes after `flags` are somebody's own."""
        before = self.columns[: self.columns.index("flags")]
        names = (column.removesuffix(_UNIT) for column in self.columns if column.endswith(_UNIT))
        return [name for name in names if name in self._class_names or name + _UNIT in before]

    def volumes_in(self, row: Mapping[str, str]) -> dict[str, float]:
        """Return the volumes that a row has, by class."""
        cells = {name: row.get(name + _UNIT, "") for name in self.classes}
        return {name: float(cell) for name, cell in cells.items() if NUMBER.fullmatch(cell)}

    def find_file(self, file: str) -> dict[str, str] | None:
        """Return the row of a prediction file."""
        return next((row for row in self.rows if file and row["file"] == file), None)

    def find(self, case: str, file: str) -> dict[str, str] | None:
        """Return the row of a prediction file, or else the one of its scan that has no file."""
        vacant = (row for row in self.rows if not row["file"] and row["case"] == case)
        return self.find_file(file) or next(vacant, None)

    def put(self, new: Row) -> None:
        """Add a row, or bring it up to date."""
        if (row := self.find(new.case, new.file)) is None:
            self.rows.append(row := {})
        self.fill(row, new)

    def fill(self, row: dict[str, str], new: Row) -> None:
        """Replace the cells of one of `rows`, except for those in somebody's own columns."""
        volumes = {name + _UNIT: _as_cell(ml) for name, ml in new.volumes_ml.items()}
        for column in volumes:
            if column not in self.columns:
                self.columns.insert(self.columns.index("flags"), column)
        row |= {name + _UNIT: "" for name in self.classes} | volumes
        row |= {column: getattr(new, column) for column in _FIRST_COLUMNS + _LAST_COLUMNS}

    def save(self) -> None:
        """Write the file."""
        lines = [self.columns, *([row.get(column, "") for column in self.columns] for row in self.rows)]
        write_table(self.path, lines)


def _as_cell(ml: float) -> str:
    return np.format_float_positional(ml, _SIGNIFICANT_DIGITS, unique=False, fractional=False, trim="-")
