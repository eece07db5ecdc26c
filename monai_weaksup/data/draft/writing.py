"""Putting what was found and what was answered into a dataset file."""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml

from monai_weaksup.data.class_names import find_class, name_key
from monai_weaksup.data.draft.discovery import discover
from monai_weaksup.data.draft.questions import Ask, Meaning, Question, choose_sources, settle
from monai_weaksup.data.draft.sources import Source, read_sources
from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path
from monai_weaksup.plan import BACKGROUND

_HEADING = "Drafted by weaksup check. Classes with a number for a name may be renamed."


def write_draft(root: Path, path: Path, ask: Ask | None = None) -> None:
    """Write a dataset file for the scans and annotations below a folder.

    Args:
        root: The folder.
        path: The file to write or replace.
        ask: Answers what the files cannot tell. What it leaves open goes in the draft's comments.

    Raises:
        InputError: Nothing in `root` pairs, or the draft was written with open questions.
    """
    root, unanswered = root.resolve(), []

    def answer(question: Question) -> str | None:
        if (given := ask(question) if ask else None) is None:
            likely = f" It looks like: {question.likely}." if question.likely else ""
            unanswered.append(f"{question.text}{likely} {question.edit}")
        elif given not in question.choices:
            raise InputError(f"{question.text} Expected one of {list(question.choices)}, but got {given!r}.")
        return given

    sources = choose_sources(read_sources(discover(root)), root, answer)
    meanings = [settle(source, root, answer) for source in sources]
    content = _content(sources, meanings, path.resolve().parent)
    with atomic_path(path) as temporary:
        text = yaml.safe_dump(content, sort_keys=False, allow_unicode=True)
        temporary.write_text("".join(map(_comment, [_HEADING, *unanswered])) + text, "utf-8")
    if unanswered:
        raise InputError(
            "\n- ".join([f"{path} is drafted. Settle this in it, then check that file:", *unanswered])
        )


def _content(sources: Sequence[Source], meanings: Sequence[Meaning], folder: Path) -> dict[str, Any]:
    def listed(paths: Iterable[Path]) -> list[str]:
        shortened = (path.relative_to(folder) if path.is_relative_to(folder) else path for path in paths)
        return [path.as_posix() for path in dict.fromkeys(shortened)]

    pairings = [pairing for source in sources for pairing in source.pairings]
    content: dict[str, Any] = {"images": listed(e for p in pairings for g in p.images for e in g.entries)}
    if channels := pairings[0].channels:
        content["channels"] = list(channels)
    shared = meanings[0].unlabelled
    content["annotations"] = [
        entry
        if meaning.unlabelled == shared != "?" or len(sources) == 1
        else {"path": entry, "unlabelled": meaning.unlabelled}
        for source, meaning in zip(sources, meanings, strict=True)
        for entry in listed(source.entries)
    ]
    content["classes"] = _classes(sources, meanings)
    if any(isinstance(entry, str) for entry in content["annotations"]):
        content["unlabelled"] = shared
    for key in ("images", "annotations"):
        if len(content[key]) == 1:
            (content[key],) = content[key]
    return content


def _classes(sources: Sequence[Source], meanings: Sequence[Meaning]) -> dict[str, int]:
    """Name the values of label maps, and give each name of a segment or markup a value of its own."""
    names = {meaning.background: BACKGROUND for meaning in meanings if meaning.background is not None}
    for source in sources:
        names = {value: f"class_{value}" for value in source.values - {source.filler}} | names
    taken = {0, *(source.filler for source in sources)}
    given = [item for source in sources for item in source.names.items() if item[0]]
    for name, stored in given:
        # Slicer numbers the copies of a markup, so `liver_1` is `liver` if there is one.
        shorter = [other for other, _ in given if stored is None and len(other) < len(name)]
        is_new = name_key(name) not in map(name_key, names.values())
        if is_new and find_class(name, [BACKGROUND, *shorter]) is None:
            free = (
                v for v in itertools.chain([stored or 0], itertools.count(1)) if v not in {*names, *taken}
            )
            names[next(free)] = name
    return {names[value]: value for value in sorted(names)}


def _comment(text: str) -> str:
    printable = "".join(character if character.isprintable() else "?" for character in text)
    return "".join(f"# {line}\n" for line in textwrap.wrap(printable, 100, break_long_words=False))
