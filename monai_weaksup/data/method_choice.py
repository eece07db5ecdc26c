"""The `methods` key of a dataset file, and what its defaults come to for a data set."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, get_args

from pydantic import ValidationInfo, field_validator

from monai_weaksup.data.cases import Case
from monai_weaksup.data.sections import Section, suggest

UnannotatedMethod = Literal[
    "pseudo_label", "mean_teacher", "uda", "fixmatch", "mixmatch", "data_distillation", "copy_paste"
]
PretrainingMethod = Literal["simclr", "inpainting"]

NEEDS_UNANNOTATED = frozenset(get_args(UnannotatedMethod) + get_args(PretrainingMethod))
"""The methods that also learn from scans without their annotations."""


class MethodChoice(Section):
    """What to do beyond fitting the annotations.

    Attributes:
        noisy_labels: How to find, and stop trusting, annotations that are wrong.
        unannotated: How to learn from the scans without an annotation.
        pretraining: A self-supervised task to spend the first steps on.
    """

    noisy_labels: Literal["auto", "none", "dividemix"] = "auto"
    unannotated: Literal["auto", "none", UnannotatedMethod] = "auto"
    pretraining: Literal["none", PretrainingMethod] = "none"

    def names(self, cases: Sequence[Case]) -> list[str]:
        """Return the methods to train on `cases` with, in the order in which they see a batch."""
        usual = {"noisy_labels": "none", "unannotated": "none"}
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
