"""Looking at what a trained model makes of annotated cases."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from monai_weaksup.bundle import Model
from monai_weaksup.data import Case
from monai_weaksup.data.annotations.markups import read_boxes
from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.metrics import Score, score_masks
from monai_weaksup.inference.flags import measure_volumes
from monai_weaksup.inference.transforms import as_volume
from monai_weaksup.io import Volume
from monai_weaksup.plan import UNLABELLED, LabelSpace
from monai_weaksup.reports.pictures import Picture, take_picture
from monai_weaksup.reports.views import choose_views
from monai_weaksup.workflows.evaluation import Evaluation

_TOLERANCE_MM = 2.0  # Of surface Dice.


@dataclass(frozen=True)
class Outcome:
    """One case's prediction, beside its annotation.

    Attributes:
        name: The case's name.
        pictures: The annotation and the prediction on one slice.
        volumes_ml: The predicted volume of each class.
        flags: A sentence for each reason to doubt the prediction.
        scores: The scores by class, if the annotation is a full mask.
        agreement: Otherwise, the share of each class's painted voxels that is predicted as that class.
    """

    name: str
    pictures: Sequence[Picture]
    volumes_ml: dict[str, float]
    flags: Sequence[str]
    scores: dict[str, Score] = field(default_factory=dict)
    agreement: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Validation:
    """The outcomes on the validation cases. Full masks and scribbles are scored apart.

    Attributes:
        outcomes: One per case.
        class_names: The name of each channel.
        independence: What is known of whether the model has seen these patients.
    """

    outcomes: Sequence[Outcome]
    class_names: Sequence[str]
    independence: str

    @property
    def evaluation(self) -> Evaluation | None:
        """The scores of the cases that have a full mask, if any do."""
        cases = {outcome.name: outcome.scores for outcome in self.outcomes if outcome.scores}
        names = tuple(name for name in self.class_names if any(name in scores for scores in cases.values()))
        return Evaluation(cases, names, _TOLERANCE_MM) if cases else None

    @property
    def agreement(self) -> dict[str, float]:
        """Each class's mean agreement with the scribbles, over the cases that have scribbles of it."""
        shares = {n: [o.agreement[n] for o in self.outcomes if n in o.agreement] for n in self.class_names}
        return {name: fmean(values) for name, values in shares.items() if values}

    @property
    def summary(self) -> list[str]:
        """A sentence or two for each kind of score, and on how far they can be trusted."""
        sentences = []
        if scores := self.evaluation:
            count = len(scores.cases)
            sentences.append(f"Mean Dice against {count} full validation masks: {scores.mean_dice:.3f}.")
        if agreement := self.agreement:
            count, mean = sum(bool(o.agreement) for o in self.outcomes), fmean(agreement.values())
            sentences.append(
                f"Agreement with the scribbles of {count} validation cases: {mean:.1%}. Scribbles avoid "
                "the edges, so a poor model can agree with all of them."
            )
        return [*sentences, self.independence] if sentences else []

    def to_json(self) -> dict[str, Any]:
        """Return the scores as plain values."""
        by_case = {outcome.name: outcome.agreement for outcome in self.outcomes if outcome.agreement}
        scores = self.evaluation
        return {
            "summary": self.summary,
            "full_masks": scores.to_json() if scores else None,
            "agreement_with_scribbles": {"classes": self.agreement, "cases": by_case} if by_case else None,
        }


def try_case(
    model: Model, case: Case, classes: LabelSpace, *, scored: bool, undrawn: Collection[int] = ()
) -> Outcome:
    """Predict a case, draw it beside its annotation, and compare the two if it is to be `scored`.

    The `undrawn` channels are in the scan but not in the annotation, so they get no score.

    Raises:
        InputError: One of its files is unusable.
    """
    prediction = model.predict(case.image)
    image, values = as_volume(prediction["image"]), as_volume(prediction["pred"][0])
    predicted = Volume(classes.encode(values.data), values.affine)
    annotated = Volume(read_annotation(case, classes, values.grid), values.affine)
    boxes = read_boxes(case, classes)

    is_marked = bool(boxes) or annotated.data.max() > 0
    (view,) = choose_views(annotated if is_marked else predicted, boxes, include=predicted.data > 0)
    pictures = [take_picture(view, image, annotated, boxes, title="Annotation")] if is_marked else []
    pictures.append(take_picture(view, image, predicted, title="Prediction"))
    volumes_ml = measure_volumes(values, model.plan)
    drawn_only = Volume(np.where(np.isin(predicted.data, list(undrawn)), 0, predicted.data), predicted.affine)
    scores, agreement = _compare(drawn_only, annotated.data, classes) if scored else ({}, {})
    return Outcome(case.name, pictures, volumes_ml, prediction["flags"], scores, agreement)


def _compare(
    predicted: Volume, annotated: np.ndarray, classes: LabelSpace
) -> tuple[dict[str, Score], dict[str, float]]:
    painted = annotated != UNLABELLED
    if painted.all():
        scores = score_masks(predicted.data, annotated, predicted.grid, tolerance_mm=_TOLERANCE_MM)
        return {classes.names[channel]: score for channel, score in scores.items()}, {}
    drawn, found = annotated[painted], predicted.data[painted]
    return {}, {classes.names[k]: float(np.mean(found[drawn == k] == k)) for k in np.unique(drawn).tolist()}
