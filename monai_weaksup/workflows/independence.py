"""What is known of whether a model has seen the patients that it is validated on."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from monai_weaksup.bundle import run_folder
from monai_weaksup.data import Case, DatasetSpec
from monai_weaksup.io import atomic_path

TRAINED_SCANS = "cases.txt"


def list_trained_scans(root: Path, cases: Sequence[Case]) -> None:
    """Note the scans that a model is trained on in its run's folder, since the bundle is for sharing."""
    with atomic_path(run_folder(root) / TRAINED_SCANS) as listing:
        listing.write_text("".join(f"{case.image}\n" for case in cases), "utf-8")


def describe_independence(dataset: DatasetSpec, ancestors: Sequence[Path]) -> str:
    """Say in a sentence or two whether the validation patients are new to the model.

    An ancestor's list can show that they are not, but never that they are: scans may have been moved or
    renamed, and the ancestor may have built on other models.

    Args:
        dataset: What the model was trained and validated on.
        ancestors: The bundles that it was fine-tuned or distilled from.
    """
    count = len({case.patient for case in dataset.validation})
    patients = f"the {count} validation patients" if count > 1 else "the validation patient"
    said = f"This training used no scan of {patients}"
    if not ancestors:
        if any(case.patient != case.name for case in (*dataset.cases, *dataset.validation)):
            return f"{said}."
        return f"{said}, provided that every case is a different person."
    scans = {scan for root in ancestors for scan in _trained_scans(root)}
    seen = {case.patient for case in (*dataset.cases, *dataset.validation) if case.image.resolve() in scans}
    if names := [case.name for case in dataset.validation if case.patient in seen]:
        return (
            f"The scores are probably too good: the model that this one builds on was trained on the "
            f"patients of {len(names)} of the {len(dataset.validation)} validation cases, such as {names[0]}."
        )
    return f"{said}. Whether the model that it builds on did is not known. If so, the scores are too good."


def _trained_scans(root: Path) -> list[Path]:
    listing = run_folder(root) / TRAINED_SCANS
    lines = listing.read_text("utf-8").splitlines() if listing.exists() else []
    return [Path(line).resolve() for line in lines]
