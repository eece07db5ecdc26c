"""Telling the scans in a folder tree from the annotations, and which belong together."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_weaksup.data.annotations.masks import read_mask
from monai_weaksup.data.cases import AnnotationSource
from monai_weaksup.data.dataset.pairing import make_cases
from monai_weaksup.data.grids import sample_voxels
from monai_weaksup.errors import InputError
from monai_weaksup.io import Format, find_scans, match_name, read_labels, read_segment_names, scan_name
from monai_weaksup.io.formats import file_format, list_folder

_DEEPEST = 5
_FILES_TRIED = 3
_FEW_VALUES = 16
_NOT_FOR_TRAINING = re.compile(
    r"(?:.*[-_ ])?(?:val|valid|validation|test|testing)(?:[-_ ].*)?|(?:images|labels)ts"
)


class Group(NamedTuple):
    """The files of one kind in one folder.

    Attributes:
        files: The files. A DICOM series counts as one.
        is_alone: Whether the folder holds no other kind, so that a dataset file may just name the folder.
    """

    files: Sequence[Path]
    is_alone: bool

    @property
    def entries(self) -> Sequence[Path]:
        """What a dataset file lists for the group."""
        return [self.files[0].parent] if self.is_alone else self.files


class Pairing(NamedTuple):
    """A group of annotations, with the scans that they are named after.

    Attributes:
        annotations: The group.
        cases: The case's name for each of its files that has one.
        images: The groups that hold those cases' scans.
        channels: How those scans' names end, if there are several files to a case.
    """

    annotations: Group
    cases: dict[Path, str]
    images: Sequence[Group]
    channels: Sequence[str]


def discover(root: Path) -> list[Pairing]:
    """Return the annotations below `root` that pair with scans, but not those for validation or tests.

    Raises:
        InputError: There are none.
    """
    found = list(_groups(root, _DEEPEST))
    images = [group for group, is_annotation in found if not is_annotation]
    annotations = [group for group, is_annotation in found if is_annotation]
    if not images or not annotations:
        lacking = "annotations" if images else "scans"
        raise InputError(f"{root} has no dataset file, and no {lacking} for training to draft one from.")
    pairings = [pairing for group in annotations if (pairing := _pair(group, images)).cases]
    if not pairings:
        raise InputError(
            f"No annotation in {root} (such as {annotations[0].files[0].name}) has a name that starts with "
            f"that of a scan (such as {images[0].files[0].name}). Rename them."
        )
    return pairings


def is_named(path: Path) -> bool:
    """Tell whether a file names its classes, as markups and segmentations do."""
    with suppress(InputError):  # A damaged file is for the audit to report.
        return file_format(path) is Format.MARKUPS or read_segment_names(path) is not None
    return file_format(path) is Format.SLICER_SEGMENTATION


def _groups(folder: Path, depth: int) -> Iterator[tuple[Group, bool]]:
    """Yield each group, and whether it is one of annotations."""
    paths = list_folder(folder)
    formats = {path: kind for path in paths if path.is_file() and (kind := file_format(path))}
    named = dict.fromkeys(filter(is_named, formats))
    volumes = [path for path in formats if path not in named and path.name != "DICOMDIR"]
    if any(formats[path] is Format.DICOM for path in volumes):
        volumes = [scan for scan in find_scans([folder], channels=()) if scan == folder or scan in formats]
    # In a folder of both, an annotation's name is its scan's and then some.
    names = {scan_name(path) for path in volumes}
    longer = [path for path in volumes if match_name(scan_name(path), names - {scan_name(path)})]
    parts = [[path for path in volumes if path not in longer], longer]
    kinds = [(part, _are_label_maps(part)) for part in parts if part]
    if len(kinds) == 2 and kinds[0][1] == kinds[1][1]:
        kinds = [(volumes, kinds[0][1])]
    if named:
        kinds.append((list(named), True))
    for files, is_annotation in kinds:
        yield Group(files, len(kinds) == 1 and folder not in files), is_annotation
    for path in paths:
        if depth and path.is_dir() and not _NOT_FOR_TRAINING.fullmatch(path.name.lower()):
            yield from _groups(path, depth - 1)


def _are_label_maps(files: Sequence[Path]) -> bool:
    """Go by the majority of the first few, since one may be damaged or blank."""
    votes = [_is_label_map(file) for file in files[:_FILES_TRIED]]
    return votes.count(True) >= votes.count(False)


def _is_label_map(path: Path) -> bool:
    if path.is_dir():
        return False
    try:
        values = read_labels(path).data.ravel()
        return len(np.unique(sample_voxels(values, 100_000))) <= _FEW_VALUES or bool(read_mask(path))
    except InputError:
        return False


def _pair(annotations: Group, images: Sequence[Group]) -> Pairing:
    own = {scan_name(file) for file in annotations.files}
    homes: dict[str, list[Group]] = defaultdict(list)
    endings: dict[str, set[str]] = defaultdict(set)
    for group in images:
        for name in map(scan_name, group.files):
            homes[name].append(group)
    if not any(match_name(name, homes) for name in own):  # The scans may have a file per channel.
        for name, groups in list(homes.items()):
            if case := match_name(name, own):
                homes[case], endings[case] = groups, endings[case] | {name.removeprefix(case)}
        homes = {case: homes[case] for case in endings} or homes
    cases = {file: case for file in annotations.files if (case := match_name(scan_name(file), homes))}
    scans = {scan_name(scan): scan for group in images for scan in group.files}
    others = [AnnotationSource(file, 0) for file in annotations.files if file not in cases]
    with suppress(InputError):  # A DICOM SEG says which scan is its own, whatever it is called.
        paired = make_cases(scans, (), others) if others and not endings else ()
        cases |= {source.path: case.name for case in paired for source in case.annotations}
    nearest = [
        max(homes[case], key=lambda group: len(os.path.commonpath([group.files[0], file])))
        for file, case in cases.items()
    ]
    return Pairing(annotations, cases, nearest, sorted(set().union(*endings.values())))
