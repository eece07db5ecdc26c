"""The table of per-case descriptors: a CSV file with one row per case and class."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from monai_weaksup.data.cases import Bound
from monai_weaksup.data.class_names import name_key
from monai_weaksup.errors import InputError, suggest
from monai_weaksup.io import atomic_path, read_document
from monai_weaksup.plan import LabelSpace

COLUMNS = {
    "volume_ml": ("volume", 0),
    "surface_mm2": ("surface", 0),
    **{f"centroid_{axis}_mm": ("centroid", index) for index, axis in enumerate("ras")},
    **{f"spread_{axis}_mm": ("spread", index) for index, axis in enumerate("ras")},
    **{f"correlation_{axes}": ("correlation", index) for index, axes in enumerate(("ra", "rs", "as"))},
    **{f"spread_{axis}_mm": ("axes", index) for index, axis in enumerate(("major", "middle", "minor"))},
}
"""The descriptor and component that each column holds."""

SOME_ML = 1e-3
"""The lower bound on the volume of a class that is only known to be present."""

_TOLERANCE = 0.1  # How far a single number may be off, as a share of its scale.
_MOST_BYTES = 2**26
_ERRORS_SHOWN = 20
_FORMULA = "[=+@-]"  # A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_KEYS = ("case", "class", "present")
_TAGS = dict.fromkeys(("yes", "y", "true", "1", "1.0"), True) | dict.fromkeys(
    ("no", "n", "false", "0", "0.0"), False
)


def read_table(path: Path, cases: Iterable[str], classes: LabelSpace) -> dict[str, list[Bound]]:
    """Return the bounds of each case that has a row.

    Raises:
        InputError: The file is unreadable, or a column, a name or a number in it is wrong.
    """
    names = set(cases)
    channels = {name_key(name): channel for channel, name in enumerate(classes.names) if channel}
    bounds: dict[str, list[Bound]] = {}
    seen, errors = set(), []
    for line, row, decimal in _rows(path):
        try:
            case, name = _case_name(row.get("case", ""), names), row.get("class", "")
            channel = channels.get(name_key(name))
            if channel is None:
                raise ValueError(f"'{name}' is not a foreground class. {suggest(name, classes.names[1:])}")
            if (case, channel) in seen:
                raise ValueError(f"'{name}' of '{case}' is described twice")
            seen.add((case, channel))
            numbers = {key: _number(key, text, decimal) for key, text in row.items() if key not in _KEYS}
            found = [*_tag(row.get("present"), channel), *_ranges(numbers, channel)]
            volumes = [bound for bound in found if bound.descriptor == "volume"]
            if any(one.low > other.high for one in volumes for other in volumes):
                raise ValueError("present and volume_ml contradict each other")
            pairs = [numbers.get(f"correlation_{axes}", 0) for axes in ("ra", "rs", "as")]
            if all(pairs) and 1 + 2 * math.prod(pairs) - sum(r * r for r in pairs) < -_TOLERANCE:
                raise ValueError("no shape has these three correlations")
            if found:
                bounds.setdefault(case, []).extend(found)
        except ValueError as error:
            errors.append(f"{path}, line {line}: {error}{'' if str(error)[-1] == '?' else '.'}")
    if errors:
        raise InputError("\n".join(errors[:_ERRORS_SHOWN]))
    if not bounds:
        raise InputError(f"{path} describes no case.")
    return bounds


def write_table(path: Path, rows: Mapping[tuple[str, str], Mapping[str, float]]) -> None:
    """Write the numbers of each case and class, atomically."""
    columns = [column for column in COLUMNS if any(column in row for row in rows.values())]
    with atomic_path(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["case", "class", *columns])
        for names, row in rows.items():
            numbers = (f"{row[column]:.6g}" if column in row else "" for column in columns)
            writer.writerow([*(re.sub(f"^(?={_FORMULA})", "'", name) for name in names), *numbers])


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str], str]]:
    """Yield each row's line number, its filled cells by column, and the file's decimal mark."""
    try:
        if path.stat().st_size > _MOST_BYTES:
            raise InputError(f"{path} is larger than the limit of {_MOST_BYTES >> 20} MB for a table.")
        text = read_document(path).decode("utf-8-sig")
        delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip()]
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path} is not a table in UTF-8. Save it as 'CSV UTF-8'.") from error
    header = [name.lower() for name in rows[0][1]] if rows else []
    _check_header(path, header)
    for line, cells in rows[1:]:
        row = {
            name: re.sub(f"^'(?={_FORMULA})", "", cell)
            for name, cell in zip(header, cells, strict=False)
            if cell
        }
        if "" in row or any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: a cell has no column. Is it a row number, or a decimal comma?"
            )
        yield line, row, "," if delimiter == ";" else "."


def _check_header(path: Path, header: Sequence[str]) -> None:
    known = [*_KEYS, *(column + end for column in COLUMNS for end in ("", "_min", "_max"))]
    for name in filter(None, header):
        if name not in known:
            raise InputError(f"{path} has the unknown column '{name}'. {suggest(name, [*_KEYS, *COLUMNS])}")
        if header.count(name) > 1:
            raise InputError(f"{path} has the column '{name}' twice.")
    for name in ("case", "class"):
        if name not in header:
            raise InputError(f"{path} needs a column '{name}' in its first row.")


def _case_name(text: str, names: set[str]) -> str:
    """Find a case by its name or its file's. A spreadsheet drops the zeros of a name like 007."""
    stem = re.sub(r"(\.[A-Za-z]+)+$", "", text)
    if found := next((name for name in (text, stem) if name in names), None):
        return found
    padded = [name for name in names if text.isdigit() and name.lstrip("0") == text.lstrip("0")]
    if len(padded) != 1:
        raise ValueError(f"no image is named '{text}'")
    return padded[0]


def _number(column: str, text: str, decimal: str) -> float:
    foreign = "." if decimal == "," else ","
    if re.fullmatch(rf"-?[1-9]\d{{0,2}}[{foreign}]\d{{3}}", text):
        raise ValueError(f"in {column}, '{foreign}' in '{text}' may mark thousands or decimals")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{column} must be a number, but is '{text}'")
    if column.startswith("correlation") and abs(number) > 1:
        raise ValueError(f"{column} must be from -1 to 1, but is {text}")
    if number < 0 and not column.startswith(("centroid", "correlation")):
        raise ValueError(f"{column} must not be negative, but is {text}")
    return number


def _tag(text: str | None, channel: int) -> list[Bound]:
    if text is None:
        return []
    if text.lower() not in _TAGS:
        raise ValueError(f"present must be yes or no, but is '{text}'")
    return [Bound("volume", channel, 0, *((SOME_ML, math.inf) if _TAGS[text.lower()] else (0, 0)))]


def _ranges(numbers: Mapping[str, float], channel: int) -> Iterator[Bound]:
    """Yield a row's stated ranges, and a margin around each of its single numbers."""
    for column, (descriptor, component) in COLUMNS.items():
        low, high = -math.inf, math.inf
        if column in numbers:
            margin = _TOLERANCE * _scale(column, numbers)
            low, high = numbers[column] - margin, numbers[column] + margin
        low, high = numbers.get(f"{column}_min", low), numbers.get(f"{column}_max", high)
        if low > high:
            raise ValueError(f"the range of {column} is empty: from {low:g} to {high:g}")
        if (low, high) != (-math.inf, math.inf):
            yield Bound(descriptor, channel, component, low, high)


def _scale(column: str, numbers: Mapping[str, float]) -> float:
    """Return what a number's tolerance is a share of. A position's is the size of the structure."""
    if column.startswith("correlation"):
        return 1.0
    if column.startswith("centroid"):
        cube_mm = (1000 * numbers.get("volume_ml", 27)) ** (1 / 3)
        return numbers.get(column.replace("centroid", "spread"), cube_mm)
    return numbers[column]
