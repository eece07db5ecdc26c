"""Matching the names that people give to segments and markups with the classes of a data set."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from monai_weaksup.errors import InputError, suggest
from monai_weaksup.io import match_name, scan_name

_SPACING = re.compile(r"[\s_-]+")
_COUNTER = re.compile(r"[\s_-]+\d+\s*$")  # Slicer numbers points and copies: `liver-3`, `liver_1`.
_SLICER_DEFAULT = re.compile(r"(?:F|P|L|C|OC|CC|R|Markups[A-Za-z]*|Point ?List)?(?:[ _-]?\d+)*")


def name_key(name: str) -> str:
    """Return what is left of a name without its capitals and spacing.

    Example:
        >>> name_key("Left  ventricle") == name_key("left_ventricle")
        True
    """
    return _SPACING.sub("", unicodedata.normalize("NFKC", name).casefold())


def without_counter(name: str) -> str:
    """Return a name without the numbers that Slicer appended to it."""
    return without_counter(shorter) if (shorter := _COUNTER.sub("", name)) != name else name


def find_class(name: str, classes: Sequence[str]) -> int | None:
    """Return the index of the class that a name stands for, if any. `rib_2` is `rib` unless it is a class."""
    keys = [name_key(each) for each in classes]
    if name_key(name) in keys:
        return keys.index(name_key(name))
    return find_class(shorter, classes) if (shorter := _COUNTER.sub("", name)) != name else None


def require_class(path: Path, kind: str, name: str, classes: Sequence[str]) -> int:
    """Return the index of the class that a segment or a markup of the file `path` is named after.

    Raises:
        InputError: There is none. The message suggests the nearest.
    """
    index = find_class(name, classes)
    if index is None:
        advice = suggest(name, classes)
        raise InputError(
            f"{path} has the {kind} '{name}', which is no class. {advice}{'' if advice[-1] == '?' else '.'}"
        )
    return index


def markup_name(path: Path, case: str, names: Iterable[str], classes: Sequence[str] = ()) -> str:
    """Return the first name that somebody chose: among a markup's own, and then that of its file.

    Slicer names files and points after their list, so any of them may start with the case's name.
    """
    given = [name.strip() for name in (*names, scan_name(path))]
    for name in given:
        short = name[len(case) + 1 :] if match_name(name, {case}) else name
        for candidate in (name, short):
            if find_class(candidate, classes) is not None:
                return candidate
        if not _SLICER_DEFAULT.fullmatch(short):
            return short
    return next(filter(None, given), "")
