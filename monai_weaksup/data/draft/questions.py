"""What no file can tell about a set of annotations, and so has to be asked."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from monai_weaksup.data.annotations.standalone import read_palette
from monai_weaksup.data.class_names import find_class
from monai_weaksup.data.draft.sources import Source
from monai_weaksup.errors import InputError
from monai_weaksup.plan import BACKGROUND

_ALL, _NONE, _UNPAINTED = "all", "none", "unpainted"
_FILES_TRIED = 5


class Question(NamedTuple):
    """A choice that is the user's.

    Attributes:
        text: The question.
        choices: The possible answers.
        likely: The one that the files suggest, if any.
        edit: How to answer it in the dataset file instead.
    """

    text: str
    choices: Sequence[str]
    likely: str | None
    edit: str


Ask = Callable[[Question], str | None]
"""Returns one of a question's choices, or None to leave it open."""


class Meaning(NamedTuple):
    """What a source's values mean.

    Attributes:
        unlabelled: The source's `unlabelled`: a value, `none`, or `?` if that is still open.
        background: The background's value, if it has one.
    """

    unlabelled: int | str
    background: int | None


def choose_sources(sources: Sequence[Source], root: Path, ask: Ask) -> list[Source]:
    """Return the sources to train on. That is a choice only if label maps compete for the same cases."""
    rivals = (pair for pair in itertools.combinations(sources, 2) if pair[0].overlaps(pair[1]))
    if not any(one.values or other.values for one, other in rivals):
        return list(sources)
    by_name = {_name(source, root): source for source in sources}
    likely = max(by_name, key=lambda name: by_name[name].are_strokes)
    text = "Some scans are annotated in several places. Which annotations should be trained on?"
    edit = f"The draft takes {likely}. Change 'annotations' for another."
    answer = ask(Question(text, [*by_name, _ALL], likely, edit)) or likely
    return list(sources) if answer == _ALL else [by_name[answer]]


def settle(source: Source, root: Path, ask: Ask) -> Meaning:
    """Return what a source's values mean, asking only where they could mean two things."""
    filler, name = source.filler, _name(source, root)
    if filler is None or any(find_class(each, [BACKGROUND]) is not None for each in source.names):
        return Meaning(0, None)  # Markups are never a full mask, and nobody paints a background into one.
    painted = sorted(source.values - {filler})
    if 0 in painted and not painted[0] < filler < painted[-1] and source.are_strokes:
        return Meaning(filler, 0)

    subject = f"the value {filler}" if source.values else "a voxel in no segment"
    text = f"In {name}, is {subject} unpainted, as around strokes, or background, as in a full mask?"
    edit = f"Replace the ? of 'unlabelled' with {filler} for unpainted, or with none for background."
    likely = _UNPAINTED if source.are_strokes or filler else BACKGROUND
    answer = ask(Question(text, [_UNPAINTED, BACKGROUND], likely, edit))
    if answer == BACKGROUND:
        return Meaning(_NONE, filler or None)
    unlabelled = filler if answer else "?"
    if 0 in painted or len(painted) < 2 or (answer or likely) == BACKGROUND:
        return Meaning(unlabelled, 0 if 0 in painted else None)

    text = f"In {name}, which value are the background strokes painted with?"
    edit = f"If there are any, rename their class to '{BACKGROUND}'."
    answer = ask(Question(text, [*map(str, painted), _NONE], _surrounding_value(source), edit))
    return Meaning(unlabelled, None if answer in {None, _NONE} else int(str(answer)))


def _name(source: Source, root: Path) -> str:
    first, *others = source.entries
    name = first.relative_to(root).as_posix()
    return f"{name} and {len(others)} like it" if others else name


def _surrounding_value(source: Source) -> str | None:
    for file, case in itertools.islice(source.cases.items(), _FILES_TRIED):
        with suppress(InputError):
            return str(read_palette(file, case, source.filler).classes(None).painted_background)
    return None
