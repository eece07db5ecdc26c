"""Keeping patients out of training, to validate on."""

from __future__ import annotations

import hashlib
import warnings
from dataclasses import replace

from monai_weaksup.data.annotations.markups import read_boxes
from monai_weaksup.data.cases import Case
from monai_weaksup.data.dataset.load import DatasetSpec
from monai_weaksup.errors import InputError

_SEEDS_TRIED = 100


def hold_out_patients(dataset: DatasetSpec, share: float, *, seed: int = 0) -> DatasetSpec:
    """Move about a share of the annotated patients, with all their cases, from training to validation.

    Each patient draws a lot that depends on their name and the seed alone, so they keep their side when
    others come or go. If no lot is drawn, the nearest miss stands in until one is. So nobody who was trained
    on is ever validated on as the set grows. The dataset file's own validation cases are kept.

    Raises:
        InputError: `share` is not between 0 and 1, there are not two annotated patients, or all of them
            are drawn.
    """
    if not 0 < share < 1:
        raise InputError(f"The share of patients to hold out must be above 0 and below 1, got {share}.")
    patients = {case.patient for case in dataset.cases if _can_be_scored(case, dataset)}
    if len(patients) < 2:
        raise InputError(
            f"{dataset.path}: holding out needs masks or strokes of two patients, but there are "
            f"{len(patients)}. Boxes and descriptors cannot be scored. "
            "If the count is wrong, say who is who under 'patients'."
        )
    held = _drawn(patients, share, seed)
    wanted = min(max(round(share * len(patients)), 1), len(patients) - 1)
    if not wanted / 2 <= len(held) <= min(2 * wanted, len(patients) - 1):
        counts = {other: len(_drawn(patients, share, other)) for other in range(_SEEDS_TRIED)}
        better = min(counts, key=lambda other: abs(counts[other] - wanted))
        outcome = f"Holding out {share:g} draws {len(held)} of the {len(patients)} patients by lot."
        advice = f"With --seed {better} it draws {counts[better]}. Or list the scans under 'validation'."
        if len(held) == len(patients):
            raise InputError(f"{dataset.path}: {outcome} {advice}")
        if not held:
            held = {min(patients, key=lambda patient: _lot(patient, seed))}
            outcome += " One stands in, who may be trained on once the data set has grown."
        warnings.warn(f"{outcome} {advice}", stacklevel=2)
    moved = (case for case in dataset.cases if case.patient in held and case.annotations)
    kept = (case for case in dataset.cases if case.patient not in held)
    return replace(dataset, cases=tuple(kept), validation=(*dataset.validation, *moved))


def _drawn(patients: set[str], share: float, seed: int) -> set[str]:
    return {patient for patient in patients if _lot(patient, seed) < share}


def _lot(patient: str, seed: int) -> float:
    """Return a number from 0 to 1 that is the same on every machine."""
    digest = hashlib.sha256(f"{seed} {patient}".encode(errors="surrogateescape")).digest()
    return int.from_bytes(digest[:8], "big") / 2**64


def _can_be_scored(case: Case, dataset: DatasetSpec) -> bool:
    has_voxels = any(source.path.suffix.lower() != ".json" for source in case.annotations)
    return has_voxels or (bool(case.annotations) and not read_boxes(case, dataset.classes))
