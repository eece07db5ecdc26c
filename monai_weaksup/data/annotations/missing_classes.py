"""Deciding whether a class that an annotation lacks is absent from the scan, or was just not drawn.

A lesion that a mask lacks is absent, and the mask teaches so. An organ that it lacks is still there, and
must not be taught as background. Where they are drawn, organs keep their place and size and lesions do not.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import ArrayLike
from scipy.spatial.distance import pdist

from monai_weaksup.data.annotations.markups import read_boxes
from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.cases import Case, range_of
from monai_weaksup.data.grids import class_boxes
from monai_weaksup.errors import InputError, plural
from monai_weaksup.io import Grid, read_grid
from monai_weaksup.io.alignment import Crop
from monai_weaksup.ops.jit import run_tasks
from monai_weaksup.plan import UNLABELLED, LabelSpace


@dataclass(frozen=True)
class OrganLimits:
    """How much a class may differ between two cases, in the median over all pairs, to count as an organ.

    They are generous, since a lesion that is taken for an organ only loses some examples of its absence.

    Attributes:
        volume_factor: The larger volume over the smaller.
        shift_in_lengths: The distance between the two places, over the class's own length.
        shift_in_scans: Or over the side of the scan, which allows small organs more.
        few_cases: Among fewer cases than this, one unusual organ decides the median.
        few_cases_allowance: There the shift and the logarithm of the factor may be this many times as large.
    """

    volume_factor: float = 2.5
    shift_in_lengths: float = 0.6
    shift_in_scans: float = 0.12
    few_cases: int = 5
    few_cases_allowance: float = 1.4

    def are_alike(self, rows: Sequence[ArrayLike], limit: float) -> bool:
        """Tell whether the median distance between two or more rows keeps to a limit."""
        allowance = self.few_cases_allowance if len(rows) < self.few_cases else 1
        return bool(np.median(pdist(np.array(rows))) <= allowance * limit)


LIMITS = OrganLimits()
_STATED = "the dataset file says so"


class Decision(NamedTuple):
    """What it means that some annotations lack a class.

    Attributes:
        channel: The class.
        is_absent: Whether it is taken to be absent from the scans. Otherwise it is there, but not drawn.
        reason: Why, as the end of a sentence.
        cases: The cases that this holds for.
    """

    channel: int
    is_absent: bool
    reason: str
    cases: tuple[Case, ...]

    def describe(self, classes: LabelSpace) -> str:
        """Say what was decided, and how to decide otherwise."""
        name = classes.names[self.channel]
        lack = f"'{name}' is missing from {plural(len(self.cases), 'annotation')}"
        if self.is_absent:
            verdict, other = "counts as absent there", "not_drawn"
        else:
            verdict, other = "counts as not drawn there, and is not taught as background", "absent"
        decision = f"{lack}. It {verdict}, since {self.reason}."
        if self.reason == _STATED:
            return decision
        return f"{decision} If that is wrong, set 'if_missing: {{{name}: {other}}}'."


class _Region(NamedTuple):
    """The middle and the size of a box along the world's axes, in mm."""

    centre: np.ndarray
    size: np.ndarray


class _Structure(NamedTuple):
    region: _Region
    volume_ml: float
    is_cut: bool  # By the edge of the scan, so that its volume says little.


class _Drawing(NamedTuple):
    """One case's annotation, reduced to where each class lies."""

    scan: _Region
    structures: Mapping[int, _Structure]
    is_full_mask: bool
    missing: frozenset[int]  # The channels that it neither draws nor locates, if it labels any background.


def decide_missing(cases: Sequence[Case], classes: LabelSpace, others: Sequence[Case] = ()) -> list[Decision]:
    """Decide for each class that the annotation of a case lacks whether it is absent or not drawn.

    Strokes are listed only where the class is not drawn, since they never say that a class is absent.
    Unreadable cases are left out, for the audit and the preparation to report.

    Args:
        cases: The cases to decide for.
        classes: What the values in their annotations mean.
        others: Further cases that show where each class lies.
    """
    drawings = _read_drawings([*cases, *others], classes)
    everything, groups = list(drawings.values()), dict[tuple[int, bool, str], list[Case]]()
    for channel in range(1, len(classes)):
        examples = [drawing for drawing in everything if channel in drawing.structures]
        examples = [drawing for drawing in examples if drawing.is_full_mask] or examples
        is_organ = len(examples) > 1 and _is_organ(examples, channel)
        for case in cases:
            drawing = drawings.get(case)
            if drawing and channel in drawing.missing:
                is_absent, reason = _stated(case, classes, channel) or _judge(
                    drawing, channel, examples, is_organ
                )
                if drawing.is_full_mask or not is_absent:
                    groups.setdefault((channel, is_absent, reason), []).append(case)
    return [Decision(*key, tuple(group)) for key, group in groups.items()]


def undrawn_classes(cases: Sequence[Case], classes: LabelSpace, others: Sequence[Case] = ()) -> np.ndarray:
    """Return whether each class is in each case's scan but not in its annotation, `(cases, channels)`."""
    undrawn = np.zeros((len(cases), len(classes)), bool)
    rows = {case: row for row, case in enumerate(cases)}
    for decision in decide_missing(cases, classes, others):
        if not decision.is_absent:
            undrawn[[rows[case] for case in decision.cases], decision.channel] = True
    return undrawn


def _stated(case: Case, classes: LabelSpace, channel: int) -> tuple[bool, str] | None:
    """Return whether the user calls a missing class absent, and how, if they say anything."""
    least, most = range_of(case.bounds, "volume", channel)
    if most == 0:
        return True, _STATED
    if meaning := dict(classes.if_missing).get(classes.names[channel]):
        return meaning == "absent", _STATED
    if least > 0:
        return False, "its volume is said to be above 0"
    return None


def _judge(drawing: _Drawing, channel: int, examples: Sequence[_Drawing], is_organ: bool) -> tuple[bool, str]:
    """Return whether a class that a drawing lacks is absent, and why."""
    if len(examples) < 2:
        if drawing.structures:
            return False, "too few cases have it to tell an organ from a lesion"
        return True, "they are empty, and too few cases have it to tell an organ from a lesion"
    if not is_organ:
        return True, "its place or size varies from case to case, like a lesion's"
    if _is_outside(drawing, channel, examples):
        return True, "its usual place lies outside those scans"
    return False, "it keeps its place from case to case, like an organ"


def _keeps_its_size(examples: Sequence[_Drawing], channel: int) -> bool:
    structures = [example.structures[channel] for example in examples]
    whole = [[np.log(structure.volume_ml)] for structure in structures if not structure.is_cut]
    return len(whole) < 2 or LIMITS.are_alike(whole, np.log(LIMITS.volume_factor))


def _is_organ(examples: Sequence[_Drawing], channel: int) -> bool:
    """Measure the place from the middle of the scan and, since fields of view differ, from other classes."""
    landmarks = {other for example in examples for other in example.structures} - {channel}
    from_others = [_offsets(examples, channel, landmark) for landmark in landmarks]
    from_others = [offsets for offsets in from_others if len(offsets) >= max(2, len(examples) / 2)]
    length = np.median([example.structures[channel].region.size.max() for example in examples])
    limit = LIMITS.shift_in_lengths * length
    if any(LIMITS.are_alike(offsets, limit) for offsets in from_others):
        return True  # Whatever its size, which a heart's chamber changes with every beat.
    from_middle = [example.structures[channel].region.centre - example.scan.centre for example in examples]
    limit = max(limit, LIMITS.shift_in_scans * np.median([example.scan.size.mean() for example in examples]))
    keeps_its_place = any(LIMITS.are_alike(offsets, limit) for offsets in (from_middle, *from_others))
    return keeps_its_place and _keeps_its_size(examples, channel)


def _offsets(examples: Sequence[_Drawing], channel: int, landmark: int) -> list[np.ndarray]:
    """Return the way from one class to another in mm, in each example that has both."""
    both = (example.structures for example in examples if landmark in example.structures)
    return [structures[channel].region.centre - structures[landmark].region.centre for structures in both]


def _is_outside(drawing: _Drawing, channel: int, examples: Sequence[_Drawing]) -> bool:
    """Tell whether every class that a drawing does have puts the missing one wholly outside the scan."""
    size = np.median([example.structures[channel].region.size for example in examples], axis=0)
    verdicts = []
    for landmark, structure in drawing.structures.items():
        if offsets := _offsets(examples, channel, landmark):
            distance = np.abs(structure.region.centre + np.median(offsets, axis=0) - drawing.scan.centre)
            verdicts.append((distance > (drawing.scan.size + size) / 2).any())
    return bool(verdicts) and all(verdicts)


def _read_drawings(cases: Sequence[Case], classes: LabelSpace) -> dict[Case, _Drawing]:
    found: dict[Case, _Drawing] = {}

    def read(case: Case) -> None:
        with suppress(InputError):
            found[case] = _read_drawing(case, classes, case.stamps)

    run_tasks(read, [case for case in cases if case.annotations])
    return {case: found[case] for case in cases if case in found}


@lru_cache(maxsize=4096)  # The audit, the preparation and the report all ask. `stamps` renews an entry.
def _read_drawing(case: Case, classes: LabelSpace, stamps: object) -> _Drawing:
    grid = read_grid(case.image)
    labels = read_annotation(case, classes, grid)
    structures = {}
    for channel, box in class_boxes(labels).items():
        volume_ml = np.count_nonzero(labels[box] == channel) * grid.voxel_ml
        axes = zip(box, grid.shape, strict=True)
        is_cut = any(size > 1 and (span.start == 0 or span.stop == size) for span, size in axes)
        structures[channel] = _Structure(_region(box, grid), volume_ml, is_cut)
    scan = _region(tuple(slice(0, size) for size in grid.shape), grid)
    is_full_mask = bool(labels.min() > UNLABELLED)
    missing = set(range(1, len(classes))) - set(structures) if (labels == 0).any() else set()
    if not is_full_mask:
        missing -= {box.channel for box in read_boxes(case, classes)}
        missing -= {bound.channel for bound in case.bounds if bound.descriptor == "centroid"}
    return _Drawing(scan, structures, is_full_mask, frozenset(missing))


def _region(box: Crop, grid: Grid) -> _Region:
    corners = list(itertools.product(*[(span.start - 0.5, span.stop - 0.5) for span in box]))
    corners_mm = apply_affine(grid.affine, corners)
    return _Region(corners_mm.mean(axis=0), np.ptp(corners_mm, axis=0))
