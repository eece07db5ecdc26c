"""Reading one case as training will, and noting everything that is wrong with it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from nibabel.affines import from_matvec

from monai_weaksup.data.annotations.markups import read_boxes
from monai_weaksup.data.annotations.read import read_annotation, read_case_image
from monai_weaksup.data.annotations.strokes import looks_like_strokes, resampling_damage
from monai_weaksup.data.annotations.supervision import settle_supervision
from monai_weaksup.data.audit.findings import Finding, Level
from monai_weaksup.data.audit.measurements import CaseFacts, Content, measure_case
from monai_weaksup.data.cases import Box, Case, ball_radius_mm, middles, range_of
from monai_weaksup.data.preprocessing.hounsfield import wrong_units
from monai_weaksup.data.preprocessing.layout import Layout
from monai_weaksup.data.preprocessing.prepare import prepare_image
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, read_grid
from monai_weaksup.plan import UNLABELLED, Channel, LabelSpace, Plan

_Read = TypeVar("_Read")
_Remark = tuple[Level, str]

_MUCH_OVERRULED = 0.2


@dataclass(frozen=True)
class CaseAudit:
    """One audited case.

    Attributes:
        case: The case.
        facts: What was measured, or None if it was not read or could not be.
        findings: What is wrong or remarkable.
        is_validation: Whether it is kept for validation.
    """

    case: Case
    facts: CaseFacts | None = None
    findings: tuple[Finding, ...] = ()
    is_validation: bool = False


def audit_case(case: Case, classes: LabelSpace, plan: Plan | None) -> tuple[CaseAudit, Content | None]:
    """Read every file of a case, also after one has failed, and return its audit and content.

    Args:
        case: The case.
        classes: What the values in its annotations mean.
        plan: Gives the grid that training would use, if there is a plan.
    """
    remarks: list[_Remark] = []

    def attempt(read: Callable[..., _Read], *arguments: object) -> _Read | None:
        try:
            return read(*arguments)
        except InputError as error:
            remarks.append(("error", str(error)))
            return None

    image = attempt(read_case_image, case)
    grid = image.grid if image else attempt(read_grid, case.image)
    prepared = attempt(prepare_image, image, plan, case.image) if image and plan else None
    if image and plan and prepared:
        remarks += _units(case, image, plan.preprocessing.channels)
    labels = attempt(read_annotation, case, classes, grid) if grid else None
    boxes = attempt(read_boxes, case, classes) if grid else None
    supervision = None
    if grid and labels is not None and boxes is not None:  # A case with contradictions is still shown.
        supervision = attempt(settle_supervision, case, classes, Volume(labels, grid.affine), boxes)
    if grid and len(case.annotations) > 1:  # Reading them together stops at the first bad file.
        alone = (replace(case, annotations=(source,)) for source in case.annotations)
        each = (attempt(read_annotation, part, classes, grid) for part in alone)
        remarks += _disagreements(case, each, labels)

    facts = content = None
    if image and labels is not None and boxes is not None:
        content = Content(image, Volume(labels, image.affine), boxes)
        facts = measure_case(content, len(classes))
        remarks += [*_coverage(case, facts, content, classes), *_against_bounds(case, facts, classes)]
        if supervision and prepared and sorted(prepared[1].shape) != sorted(labels.shape):
            overruled, resampled = attempt(_resample, case, classes, content, prepared[1]) or (None, [])
            facts, remarks = replace(facts, overruled=overruled), remarks + resampled
        content = content._replace(boxes=[*boxes, *_described_boxes(case, classes)])
        if plan and (window := plan.ct_window):
            low, high = window
            content = content._replace(image=Volume(image.data.clip(low, high), image.affine))
    findings = tuple(Finding(level, message, (case.name,)) for level, message in dict.fromkeys(remarks))
    return CaseAudit(case, facts, findings), content


def _units(case: Case, image: Volume, channels: Sequence[Channel]) -> Iterator[_Remark]:
    """Refuse for training what prediction would refuse."""
    for values, channel in zip(image.data, channels, strict=True):
        if fault := wrong_units(values, image.grid, channel):
            subject = case.image if len(channels) == 1 else f"In {case.image}, '{channel.name}'"
            yield "error", f"{subject} {fault}"


def _described_boxes(case: Case, classes: LabelSpace) -> Iterator[Box]:
    """Frame each stated centroid at about the size of its structure, so that a wrong one is seen."""
    for channel in range(1, len(classes)):
        centre, spread = (middles(case.bounds, name, channel) for name in ("centroid", "spread"))
        if np.isfinite(centre).all():
            radius = ball_radius_mm(max(range_of(case.bounds, "volume", channel)[0], 0))
            half = np.where(np.isnan(spread), radius, 2 * spread).clip(min=1)
            yield Box(channel, from_matvec(np.diag(2 * half), centre - half))


def _disagreements(
    case: Case, each: Iterator[np.ndarray | None], merged: np.ndarray | None
) -> Iterator[_Remark]:
    for source, own in zip(case.annotations, each, strict=True):
        if own is not None and merged is not None and not source.rater:  # Raters are meant to differ.
            drawn = own > source.blank
            if count := np.count_nonzero(drawn & (own != merged)):
                yield "warning", f"The case's other files override {count:,} voxels of {source.path.name}."


def _coverage(case: Case, facts: CaseFacts, content: Content, classes: LabelSpace) -> Iterator[_Remark]:
    if content.image.data[0].min() == content.image.data[0].max():
        yield "warning", "The scan is blank: all its voxels have one value."
    marked = facts.voxels + facts.boxes > 0
    marked[0] |= bool(case.bounds) or facts.boxes.any()  # These need no background.
    lacking = ", ".join(f"'{classes.names[channel]}'" for channel in np.flatnonzero(~marked))
    if case.annotations and not marked.any():
        yield "warning", "Its annotation is empty. Was it saved before the strokes were?"
    elif facts.is_full_mask and looks_like_strokes(content.labels.data, content.image.data):
        cause = "It counts as a full mask, but looks like strokes, so all that is unpainted is background."
        yield "warning", f"{cause} If it is strokes, set 'unlabelled' to the value of unpainted voxels."
    elif case.annotations and lacking and not facts.is_full_mask:
        yield "note", f"Nothing in it is marked as {lacking}."


def _against_bounds(case: Case, facts: CaseFacts, classes: LabelSpace) -> Iterator[_Remark]:
    if not facts.is_full_mask:
        return
    for channel in range(1, len(classes)):
        least, most = range_of(case.bounds, "volume", channel)
        volume_ml = facts.voxels[channel] * facts.grid.voxel_ml
        if volume_ml > 0 and not least <= volume_ml <= most:  # `decide_missing` judges a class it lacks.
            mask = f"Its full mask has {volume_ml:.3g} mL of '{classes.names[channel]}'"
            yield "warning", f"{mask}, whose volume is said to be {max(least, 0):g} to {most:g} mL."


def _resample(
    case: Case, classes: LabelSpace, content: Content, layout: Layout
) -> tuple[np.ndarray, list[_Remark]]:
    """Return the voxels per channel that are overruled on the plan's grid, and what to say about it."""
    is_full = content.labels.data.min() > UNLABELLED
    after = Volume(read_annotation(case, classes, layout.grid), layout.grid.affine)
    settle_supervision(case, classes, after, content.boxes)  # A contradiction may show on this grid alone.
    overruled, lost = resampling_damage(content.labels, after, len(classes), first=1 if is_full else 0)
    remarks: list[_Remark] = []
    for channel in np.flatnonzero(overruled).tolist():
        name, share = classes.names[channel], overruled[channel] / (content.labels.data == channel).sum()
        if lost[channel]:
            remarks.append(("warning", f"Resampling loses {lost[channel]} of the marks of '{name}'."))
        elif share > _MUCH_OVERRULED and not is_full:
            conflict = f"After resampling, {share:.0%} of the voxels painted as '{name}' get another class."
            remarks.append(("warning", f"{conflict} Keep strokes of different classes further apart."))
    return overruled, remarks
