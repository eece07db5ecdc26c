"""The result of `evaluate`, and how its scores are averaged."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from monai_weaksup.data.metrics import Score

_LISTED_NAMES = 3


@dataclass(frozen=True)
class ClassSummary:
    """One class, averaged over the cases in which the prediction or the reference has it.

    Attributes:
        dice: Mean Dice.
        hausdorff95_mm: Mean 95% Hausdorff distance over the cases where both have the class, if any do.
        surface_dice: Mean surface Dice.
        absolute_volume_error_ml: Mean absolute volume error.
        cases: How many cases count.
        missed: In how many of them only the reference has the class.
        spurious: In how many of them only the prediction has it.
    """

    dice: float
    hausdorff95_mm: float | None
    surface_dice: float
    absolute_volume_error_ml: float
    cases: int
    missed: int
    spurious: int


@dataclass(frozen=True)
class Evaluation:
    """Scores per case and class, with their means and what those leave out.

    Attributes:
        cases: Scores by the reference's name, then by class name. A class that neither mask has is absent.
        class_names: The classes that occur anywhere, by ascending value.
        tolerance_mm: The tolerance of surface Dice.
        missing_predictions: References without a prediction. They are in `cases` only if scored as empty.
        missing_references: Predictions without a reference, which cannot be scored.
        ignored: The references' values for voxels that were not annotated.
    """

    cases: Mapping[str, Mapping[str, Score]]
    class_names: tuple[str, ...]
    tolerance_mm: float
    missing_predictions: tuple[str, ...] = ()
    missing_references: tuple[str, ...] = ()
    ignored: tuple[int, ...] = ()

    @property
    def classes(self) -> dict[str, ClassSummary]:
        """Each class's means over the cases."""
        return {
            name: _summarise([scores[name] for scores in self.cases.values() if name in scores])
            for name in self.class_names
        }

    @property
    def mean_dice(self) -> float:
        """The mean of the classes' mean Dice."""
        return fmean(summary.dice for summary in self.classes.values())

    @property
    def notes(self) -> list[str]:
        """Sentences that belong beside the means, since they say what those leave out."""
        notes = []
        if missing := self.missing_predictions:
            fate = "scored as empty" if missing[0] in self.cases else "left out of the means"
            total = len({*self.cases, *missing})
            notes.append(f"No prediction for {len(missing)} of {total} references, {fate}: {_some(missing)}.")
        if extra := self.missing_references:
            notes.append(f"No reference for {len(extra)} of the predictions, not scored: {_some(extra)}.")
        for value in self.ignored:
            notes.append(
                f"The value {value} counts as not annotated, so the scores and volumes are those of the "
                "other voxels. If those are only strokes, the scores say little."
            )
        if partial := [name for name, summary in self.classes.items() if summary.missed or summary.spurious]:
            notes.append(
                f"Some cases have {_some(partial)} in only one of prediction and reference. "
                "They score Dice 0, and are left out of the mean Hausdorff distance."
            )
        return notes

    def to_json(self) -> dict[str, Any]:
        """Return everything as plain values that are strict JSON: what is undefined is `None`, never NaN."""
        classes = self.classes
        return {
            "mean_dice": self.mean_dice,
            "mean_hausdorff95_mm": _mean_of_defined(c.hausdorff95_mm for c in classes.values()),
            "mean_surface_dice": fmean(c.surface_dice for c in classes.values()),
            "mean_absolute_volume_error_ml": fmean(c.absolute_volume_error_ml for c in classes.values()),
            "tolerance_mm": self.tolerance_mm,
            "notes": self.notes,
            "missing_predictions": list(self.missing_predictions),
            "missing_references": list(self.missing_references),
            "ignored": list(self.ignored),
            "classes": {name: asdict(summary) for name, summary in classes.items()},
            "cases": {
                case: {name: asdict(score) for name, score in scores.items()}
                for case, scores in self.cases.items()
            },
        }


def _summarise(scores: Sequence[Score]) -> ClassSummary:
    return ClassSummary(
        dice=fmean(score.dice for score in scores),
        hausdorff95_mm=_mean_of_defined(score.hausdorff95_mm for score in scores),
        surface_dice=fmean(score.surface_dice for score in scores),
        absolute_volume_error_ml=fmean(abs(score.volume_error_ml) for score in scores),
        cases=len(scores),
        missed=sum(score.predicted_ml == 0 for score in scores),
        spurious=sum(score.reference_ml == 0 for score in scores),
    )


def _mean_of_defined(values: Iterable[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return fmean(defined) if defined else None


def _some(names: Sequence[str]) -> str:
    rest = len(names) - _LISTED_NAMES
    return ", ".join(names[:_LISTED_NAMES]) + (f" and {rest} more" if rest > 0 else "")
