"""CSV files in which text stays text when a spreadsheet opens them."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterable
from pathlib import Path

from monai_weaksup.io.outputs import atomic_path

NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?")
"""What a cell that holds a number looks like."""

_FORMULA = re.compile(r"'*[\s=+\-@＝＋－＠]")  # noqa: RUF001 (Excel also takes the full-width signs.)


def write_table(path: Path, lines: Iterable[Iterable[str]]) -> None:
    """Replace a file by these lines of cells. A cell that would run as a formula gets a leading `'`."""
    with (
        atomic_path(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="surrogateescape", newline="") as stream,
    ):
        # Quotes keep a cell whole where the list separator is a semicolon.
        csv.writer(stream, quoting=csv.QUOTE_ALL).writerows(map(_as_text, line) for line in lines)


def read_table(path: Path) -> list[list[str]]:
    """Return the lines that `write_table` was given, or none if the file is missing or no CSV."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as stream:
            return [[_from_text(cell) for cell in line] for line in csv.reader(stream) if line]
    except (OSError, csv.Error):
        return []


def _is_formula(cell: str) -> bool:
    return bool(_FORMULA.match(cell)) and not NUMBER.fullmatch(cell)


def _as_text(cell: str) -> str:
    return f"'{cell}" if _is_formula(cell) else cell


def _from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _is_formula(cell[1:]) else cell
