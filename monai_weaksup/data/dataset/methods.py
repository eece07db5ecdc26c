"""The `methods` key of a dataset file, and what its defaults come to for a data set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, get_args

from pydantic import ValidationInfo, field_validator

from monai_weaksup.data.cases import Case
from monai_weaksup.data.dataset.parsing import StrictModel
from monai_weaksup.data.suspects import FEWEST_CASES
from monai_weaksup.errors import suggest
from monai_weaksup.plan.schedule import PretrainingMethod, UnannotatedMethod


class MethodChoice(StrictModel):
    """What to do beyond fitting the annotations.

    Attributes:
        noisy_labels: Whether to list the annotations that may be wrong, or also to stop trusting them.
        unannotated: How to learn from the scans without an annotation.
        pretraining: A self-supervised task to spend the first steps on.
    """

    noisy_labels: Literal["auto", "none", "list_suspects", "dividemix"] = "auto"
    unannotated: Literal["auto", "none", UnannotatedMethod] = "auto"
    pretraining: Literal["none", PretrainingMethod] = "none"

    def names(self, cases: Sequence[Case], *, has_teacher: bool = False) -> list[str]:
        """Return the methods to train on `cases` with, in the order in which they see a batch."""
        annotated = sum(case.is_supervised for case in cases)
        masks = sum(case.has_full_mask for case in cases)
        usual = {
            "noisy_labels": "list_suspects" if masks >= FEWEST_CASES else "none",
            "unannotated": "self_training" if len(cases) >= 2 * annotated else "none",
        }
        if has_teacher and self.unannotated in ("auto", "none"):
            return self.model_copy(update={"unannotated": "distillation"}).names(cases)
        chosen = (usual[key] if name == "auto" else name for key, name in self)
        return [name for name in chosen if name != "none"]

    @field_validator("*", mode="before")
    @classmethod
    def _check_name(cls, name: Any, info: ValidationInfo) -> str:
        known = get_args(cls.model_fields[str(info.field_name)].annotation)
        spelt = {option.replace("_", ""): option for option in known}
        if (key := "".join(filter(str.isalnum, str(name).lower()))) not in spelt:
            raise ValueError(f"unknown method '{name}'. {suggest(str(name), known)}")
        return spelt[key]
