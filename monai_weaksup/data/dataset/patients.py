"""Telling which cases show the same patient, so that no split separates them."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from monai_weaksup.data.cases import Case
from monai_weaksup.errors import InputError, plural, suggest
from monai_weaksup.io import scan_attribute

# It looks at one name alone, so a case keeps its patient when others are added.
_EVIDENT = re.compile(
    r"""
    sub-[a-z0-9]+
    | (.*?[-_. ])? (patient|pat|pt|subject|subj|sub|case) [-_ ]? \d+ (?=[-_. ]|$)
    | p [-_]? \d+ (?=[-_. ]|$)
    | .*? (?<!\d) (?!(19|20)\d\d\D) \d{2,}    # Or a number that is no year, followed only by
      (?=( [-_. ]+ ( [a-z]+                    # words such as ED or post,
                   | (frame|phase|visit|ses|session|tp|fu|day|week|month) [-_]? \d+
                   | (t|v|mr|ct) \d            # numbered visits and sequences,
                   | (19|20)\d\d -? [01]\d -? [0-3]\d    # or dates.
                   ) )+ $)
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
    """Say how the cases are grouped, unless each is a patient of its own."""
    groups: dict[str, list[str]] = {}
    for case in cases:
        groups.setdefault(case.patient, []).append(case.name)
    if len(groups) == len(cases):
        return None
    first, second, *_ = max(groups.values(), key=len)
    return (
        f"The {len(cases)} cases count as {plural(len(groups), 'patient')}: {first} and "
        f"{second}, for example, as one. If that is wrong, say who is who under 'patients'."
    )


def _evident(cases: Sequence[Case]) -> list[str]:
    identifiers = [scan_attribute(case.image, "PatientID") for case in cases]
    if len(set(identifiers) - {""}) < 2:  # Some anonymisers give everybody the same ID.
        identifiers = [""] * len(cases)
    patients = []
    for case, identifier in zip(cases, identifiers, strict=True):
        if identifier:  # A hospital's ID must not reach reports.
            patients.append(hashlib.sha256(identifier.encode()).hexdigest()[:12])
        else:
            patients.append(match[0] if (match := _EVIDENT.match(case.name)) else case.name)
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
