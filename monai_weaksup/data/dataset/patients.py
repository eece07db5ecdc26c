"""Telling which cases show the same patient, so that no split separates them."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from monai_weaksup.data.cases import Case
from monai_weaksup.errors import InputError, plural, suggest
from monai_weaksup.io import scan_attribute

# These look at one name alone, so a case keeps its patient when others are added.
_PHASE = "(ed|es|pre|post|baseline|followup)"
_LEADING_PHASE = re.compile(rf"^{_PHASE}[-_. ]+(?=.)", re.IGNORECASE)
_EVIDENT = re.compile(
    rf"""
    sub-[a-z0-9]+
    | brats-[a-z]+-\d+
    | (.*?[-_. ])? (patient|pat|pt|subject|subj|sub|case|mouse|rat|pup|animal)    # Perhaps with a year.
      ([-_ ]? (19|20)\d\d (?=[-_]\d{{1,5}}\b|[-_]\d{{1,5}}_))? [-_ ]? \d+ (?=[-_. ]|$)
    | (p|id) [-_]? \d+ (?=[-_. ]|$)
    | .*? (?<!\d) (?<!site) (?<!centre) (?<!center)
      (?!(19|20)\d\d\D) \d{{2,}}               # Or a number that is no year, followed only by
      (?=( [-_. ]+ ( [a-z]+                    # words such as ED or post,
                   | (frame|phase|visit|ses|session|scan|tp|fu|day|week|month) [-_]? \d+
                   | (t|v|mr|ct) \d w?         # numbered visits and sequences,
                   | (19|20)\d\d -? [01]\d -? [0-3]\d    # or dates.
                   ) )+ $)
    | .+? (?=([-_. ]+|(?<=\d)) {_PHASE} $)     # Or anything before a phase.
    """,
    re.IGNORECASE | re.VERBOSE,
)


def with_patients(cases: Sequence[Case], rule: str | Mapping[str, Sequence[str]] | None) -> list[Case]:
    """Give each case its patient.

    Args:
        cases: The cases, for training and validation alike.
        rule: A regular expression that finds the patient in a case's name, or each patient's cases.
            Without one, DICOM's patient IDs count, and beginnings such as `patient012`, `sub-12` or the
            `P001` of `P001_ED`.

    Raises:
        InputError: The expression does not match a name, or a listed case is unknown or listed twice.
    """
    if rule is None:
        patients = _evident(cases)
    elif isinstance(rule, str):
        patients = [_matched(case.name, rule) for case in cases]
    else:
        patients = _listed([case.name for case in cases], rule)
    return [replace(case, patient=patient) for case, patient in zip(cases, patients, strict=True)]


def describe_patients(cases: Sequence[Case]) -> str | None:
    """Say how the cases are grouped, unless each is evidently a patient of its own."""
    groups: dict[str, list[str]] = {}
    for case in cases:
        groups.setdefault(case.patient, []).append(case.name)
    if len(groups) == len(cases):
        return _describe_repeated_endings([case.name for case in cases])
    first, second, *_ = max(groups.values(), key=len)
    return (
        f"The {len(cases)} cases count as {plural(len(groups), 'patient')}: {first} and "
        f"{second}, for example, as one. If that is wrong, say who is who under 'patients'."
    )


def _describe_repeated_endings(names: Sequence[str]) -> str | None:
    """Point out names such as `anna_a`, `anna_b` and `ben_a`, whose last parts recur as those of scans do."""
    parts = [match for name in names if (match := re.fullmatch(r"(.+)[-_. ]([^-_. ]+)", name))]
    endings = Counter(match[2] for match in parts)
    first_by_stem: dict[str, str] = {}
    for name, stem, ending in (match.group(0, 1, 2) for match in parts):
        if endings[ending] > 1 and (first := first_by_stem.setdefault(stem, name)) != name:
            return f"{first} and {name} count as two patients. If not, say who is who under 'patients'."
    return None


def _evident(cases: Sequence[Case]) -> list[str]:
    identifiers = [scan_attribute(case.image, "PatientID") for case in cases]
    if len(set(identifiers) - {""}) < 2:  # Some anonymisers give everybody the same ID.
        identifiers = [""] * len(cases)
    patients = []
    for case, identifier in zip(cases, identifiers, strict=True):
        if identifier:  # A hospital's ID must not reach reports.
            patients.append(hashlib.sha256(identifier.encode()).hexdigest()[:12])
        else:
            name = _LEADING_PHASE.sub("", case.name)
            patients.append(match[0] if (match := _EVIDENT.match(name)) else name)
    return patients


def _matched(name: str, pattern: str) -> str:
    match = re.search(pattern, name)
    patient = match and match[1 if match.re.groups else 0]
    if not patient:
        raise InputError(f"patients: the pattern '{pattern}' finds no patient in the name '{name}'.")
    return patient


def _listed(names: Sequence[str], groups: Mapping[str, Sequence[str]]) -> list[str]:
    patients: dict[str, str] = {}
    for patient, members in groups.items():
        for name in members:
            if name not in names:
                raise InputError(f"patients: '{name}' is no case. {suggest(name, names)}")
            if patients.setdefault(name, patient) != patient:
                raise InputError(f"patients: '{name}' belongs to both '{patients[name]}' and '{patient}'.")
    return [patients.get(name, name) for name in names]
