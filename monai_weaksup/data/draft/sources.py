"""What a set of annotation files shows of itself: its values or names, and whether it is strokes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from monai_weaksup.data.annotations.resample import map_labels
from monai_weaksup.data.annotations.strokes import looks_like_strokes
from monai_weaksup.data.class_names import markup_name
from monai_weaksup.data.draft.discovery import Pairing
from monai_weaksup.data.grids import most_common
from monai_weaksup.errors import InputError
from monai_weaksup.io import (
    Format,
    Volume,
    read_image,
    read_labels,
    read_markups,
    read_segment_names,
    require_format,
    scan_name,
)
from monai_weaksup.io.alignment import align

_POINT_NUMBER = re.compile(r"-\d+$")  # Slicer calls the points of a list `liver-1`, `liver-2` and so on.
_SCANS_READ = 9


@dataclass
class Source:
    """Annotations that look alike, so that one answer holds for all of them.

    Attributes:
        pairings: Their groups.
        values: The values in label maps.
        names: The names of segments and markups, with a segment's value.
        filler: The value that fills most of the files, or None if they are all markups.
        are_strokes: Whether most of them look like strokes or points, and not like masks.
    """

    pairings: list[Pairing]
    values: set[int] = field(default_factory=set)
    names: dict[str, int | None] = field(default_factory=dict)
    filler: int | None = None
    are_strokes: bool = True

    @property
    def cases(self) -> dict[Path, str]:
        """The case's name for each file."""
        return {file: case for pairing in self.pairings for file, case in pairing.cases.items()}

    @property
    def entries(self) -> list[Path]:
        """What a dataset file lists for the source."""
        return [entry for pairing in self.pairings for entry in pairing.annotations.entries]

    def overlaps(self, other: Source) -> bool:
        """Tell whether some case is annotated in both."""
        return not set(self.cases.values()).isdisjoint(other.cases.values())


def read_sources(pairings: Iterable[Pairing]) -> list[Source]:
    """Read every annotation, and join the groups that look alike and are for different cases."""
    sources: list[Source] = []
    for new in map(_read, pairings):
        look = (new.filler, new.are_strokes, bool(new.values))
        alike = (old for old in sources if (old.filler, old.are_strokes, bool(old.values)) == look)
        if old := next((old for old in alike if not old.overlaps(new)), None):
            old.pairings += new.pairings
            old.values |= new.values
            old.names |= new.names
        else:
            sources.append(new)
    return sources


def _read(pairing: Pairing) -> Source:
    source, fillers = Source([pairing]), Counter[int]()
    votes: list[bool] = []
    for file, case in pairing.cases.items():
        with suppress(InputError):  # A damaged file is for the audit to report.
            if require_format(file) is Format.MARKUPS:
                for mark in read_markups(file):
                    source.names.setdefault(_POINT_NUMBER.sub("", markup_name(file, case, mark.names)), None)
                continue
            volume, segments = read_labels(file), read_segment_names(file)
            labels = volume.data
            # A segmentation may be cropped to its segments, and what it lacks is still 0.
            filler = 0 if segments is not None else most_common(labels)
            for value, name in (segments or {}).items():
                source.names.setdefault(name, value)
            if segments is None:
                source.values |= {filler, *np.unique(labels[labels != filler]).tolist()}
            fillers[filler] += 1
            if len(votes) < _SCANS_READ and (labels != filler).any():
                votes.append(_looks_like_strokes(file, volume, filler, _scan_of(case, pairing)))
    if fillers:
        source.filler = fillers.most_common(1)[0][0]
        source.are_strokes = votes.count(True) > votes.count(False)
    return source


def _scan_of(case: str, pairing: Pairing) -> Path:
    scans = {scan_name(scan): scan for group in pairing.images for scan in group.files}
    for name in (case, *(case + ending for ending in pairing.channels)):
        if name in scans:
            return scans[name]
    raise InputError(f"No scan is named '{case}'.")


def _looks_like_strokes(file: Path, volume: Volume, filler: int, scan: Path) -> bool:
    image = read_image(scan, channels=())
    marks = np.where(volume.data == filler, 0, volume.data.astype(np.int32) - volume.data.min() + 1)
    placed = align(file, replace(volume, data=marks), scan, image.grid)
    return looks_like_strokes(map_labels(placed, image.grid), image.data)
