"""The CSV file that collects predicted volumes."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from monai_weaksup.io import refuse_existing
from monai_weaksup.io.tables import NUMBER, read_table, write_table

_FIRST_COLUMNS = ["case", "file"]
_LAST_COLUMNS = ["flags", "adaptation"]
_UNIT = "_ml"


class Row(NamedTuple):
    """What the table says of one prediction.

    Attributes:
        case: The scan's name.
        file: The prediction's file name, which identifies the row.
        volumes_ml: The volume of each class, by name.
        flags: Sentences on what is implausible.
        adaptation: A sentence on how the model was adapted.
    """

    case: str
    file: str
    volumes_ml: Mapping[str, float]
    flags: str = ""
    adaptation: str = ""


class VolumeTable:
    """A CSV file with a row per prediction file, and a column in mL per class.

    Rows and columns that are already in the file stay, also those that somebody added by hand. Text that
    a spreadsheet would run as a formula is stored behind an apostrophe.

    Args:
        path: The file, which need not exist yet.
        overwrite: Allow `save` to replace a file that is no such table.

    Attributes:
        columns: The header.
        rows: The cells of each row, by column.

    Raises:
        InputError: The file is no such table, and `overwrite` is not set.
    """

    def __init__(self, path: Path, *, overwrite: bool = False) -> None:
        self.path = path
        header, *lines = read_table(path) or [[]]
        if not {*_FIRST_COLUMNS, *_LAST_COLUMNS} <= set(header) or any(line[len(header) :] for line in lines):
            refuse_existing([path], overwrite)
            header, lines = _FIRST_COLUMNS + _LAST_COLUMNS, []
        self.columns = header
        self.rows = [dict(zip(header, line + [""] * len(header), strict=False)) for line in lines]

    @property
    def classes(self) -> list[str]:
        """The names of the classes that have a column."""
        return [column.removesuffix(_UNIT) for column in self.columns if column.endswith(_UNIT)]

    def volumes_in(self, row: Mapping[str, str]) -> dict[str, float]:
        """Return the volumes that a row has, by class."""
        cells = {name: row.get(name + _UNIT, "") for name in self.classes}
        return {name: float(cell) for name, cell in cells.items() if NUMBER.fullmatch(cell)}

    def put(self, new: Row) -> None:
        """Add the row of a prediction file, or bring it up to date."""
        volumes = {name + _UNIT: f"{ml:.6f}".rstrip("0").rstrip(".") for name, ml in new.volumes_ml.items()}
        for column in volumes:
            if column not in self.columns:
                self.columns.insert(self.columns.index(_LAST_COLUMNS[0]), column)
        row = next((row for row in self.rows if row["file"] == new.file), None)
        if row is None:
            self.rows.append(row := {})
        row |= {name + _UNIT: "" for name in self.classes} | volumes
        row |= {column: getattr(new, column) for column in _FIRST_COLUMNS + _LAST_COLUMNS}

    def save(self) -> None:
        """Write the file."""
        lines = [self.columns, *([row.get(column, "") for column in self.columns] for row in self.rows)]
        write_table(self.path, lines)
