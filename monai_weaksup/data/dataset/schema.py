"""The keys of a dataset file, and the rules that need no look at the disk."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, StringConstraints, field_validator, model_validator

from monai_weaksup.data.class_names import name_key
from monai_weaksup.data.dataset.choices import PlanChoices
from monai_weaksup.data.dataset.methods import MethodChoice
from monai_weaksup.data.dataset.parsing import StrictModel
from monai_weaksup.data.dataset.priors import Prior
from monai_weaksup.errors import suggest
from monai_weaksup.plan import BACKGROUND, MAX_LABEL_VALUE

Modality = Literal["ct", "mr", "pet", "other"]


def _parse_none(value: Any) -> Any:
    return None if str(value).lower() in {"none", "null", "~"} else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_modalities(value: Any) -> Any:
    return [str(word).lower() for word in _as_list(_parse_none(value) or [])]


def _as_source(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_Texts = Annotated[list[_Text], BeforeValidator(_as_list), Field(min_length=1)]
_Meaning = Annotated[
    Literal["absent", "not_drawn"], BeforeValidator(lambda value: re.sub("[ -]", "_", str(value).lower()))
]
_ClassValue = Annotated[int, Field(ge=0, le=MAX_LABEL_VALUE)]
_Unlabelled = Annotated[
    Annotated[int, Field(ge=-(2**15), le=MAX_LABEL_VALUE)] | None, BeforeValidator(_parse_none)
]


class SourceEntry(StrictModel):
    """One entry of `annotations`: a file or a folder, perhaps with an `unlabelled` of its own."""

    path: _Text
    unlabelled: _Unlabelled = None


class ValidationEntry(StrictModel):
    """The `validation` key: scans that are not trained on, and their full masks."""

    images: _Texts
    references: _Texts


class DatasetFile(PlanChoices):
    """The content of a dataset file, with paths as they were written."""

    images: _Texts
    channels: Annotated[list[_Text], BeforeValidator(_as_list)] = Field(default_factory=list)
    annotations: Annotated[
        list[Annotated[SourceEntry, BeforeValidator(_as_source)]],
        BeforeValidator(_as_list),
    ] = Field(default_factory=list)
    fusion: Literal["none", "label_model"] = "none"
    descriptors: _Text | None = None
    classes: dict[_Text, _ClassValue]
    unlabelled: _Unlabelled = None
    if_missing: dict[_Text, _Meaning] = Field(default_factory=dict)
    priors: Annotated[dict[_Text, Prior], BeforeValidator(lambda value: _parse_none(value) or {})] = Field(
        default_factory=dict
    )
    modality: Annotated[list[Modality], BeforeValidator(_as_modalities)] = Field(default_factory=list)
    patients: dict[_Text, _Texts] | _Text | None = None
    validation: ValidationEntry | None = None
    methods: MethodChoice = MethodChoice()

    @property
    def foreground(self) -> dict[str, int]:
        """The value of each class but the background, in ascending order."""
        by_value = sorted(self.classes.items(), key=lambda item: item[1])
        return {name: value for name, value in by_value if name != BACKGROUND}

    def declaring(self, source: SourceEntry) -> SourceEntry | DatasetFile | None:
        """Return what states a source's `unlabelled`: the source itself, else the file, else nothing."""
        sections: list[SourceEntry | DatasetFile] = [source, self]
        return next((section for section in sections if "unlabelled" in section.model_fields_set), None)

    @field_validator("channels")
    @classmethod
    def _check_channels(cls, channels: list[str]) -> list[str]:
        if len(set(channels)) < len(channels) or re.search(r"[/\\]", "".join(channels)):
            raise ValueError("expected a different end of the file name for each, as in [_t1, _flair]")
        if any(ending[0] in "$@%" for ending in channels):
            raise ValueError("an ending starts with $, @ or %, which MONAI's configs would run as code")
        return channels

    @field_validator("patients", mode="before")
    @classmethod
    def _check_patients(cls, rule: Any) -> Any:
        try:
            return rule if isinstance(rule, dict) else re.compile(rule).pattern
        except (re.error, TypeError) as error:
            raise ValueError(f"expected a regular expression, or each patient's cases ({error})") from error

    @field_validator("classes")
    @classmethod
    def _check_classes(cls, classes: dict[str, int]) -> dict[str, int]:
        names: dict[int, str] = {}
        for name, value in classes.items():
            if name[0] in "$@%":
                raise ValueError(f"'{name}' starts with {name[0]}, which MONAI's configs would run as code")
            if "#" in name:
                raise ValueError(f"'{name}' has a #, which MONAI's configs would turn into ::. Rename it")
            if value in names:
                raise ValueError(f"'{names[value]}' and '{name}' both have the value {value}")
            if name_key(name) in map(name_key, names.values()):
                raise ValueError(f"'{name}' is listed twice, in different capitals or spacing")
            if value == 0 and name.lower() != BACKGROUND:
                raise ValueError(
                    f"'{name}' has the value 0, which predictions use for the background. "
                    f"Name it '{BACKGROUND}' or give it another value"
                )
            names[value] = BACKGROUND if name.lower() == BACKGROUND else name
        if set(names.values()) <= {BACKGROUND}:
            raise ValueError("at least one class besides the background is needed")
        return {name: value for value, name in names.items()}

    @model_validator(mode="after")
    def _check_if_missing(self) -> DatasetFile:
        for name in self.if_missing:
            if name not in self.foreground:
                raise ValueError(f"if_missing: '{name}' is no class. {suggest(name, self.foreground)}")
        return self

    @model_validator(mode="after")
    def _require_supervision(self) -> DatasetFile:
        if not self.annotations and not self.descriptors:
            raise ValueError("the key 'annotations' is missing")
        return self

    @model_validator(mode="after")
    def _require_raters(self) -> DatasetFile:
        paths = [source.path for source in self.annotations]
        if self.fusion != "none" and len(set(paths)) < max(len(paths), 2):
            raise ValueError(
                "'fusion' needs two or more different sources under 'annotations', one for each rater, "
                "as in [anna, ben, cleo]"
            )
        return self

    @model_validator(mode="after")
    def _check_unlabelled(self) -> DatasetFile:
        for source in self.annotations:
            declaring = self.declaring(source)
            for name, value in self.classes.items():
                if declaring and value == declaring.unlabelled:
                    advice = "Give them different values"
                    if name == BACKGROUND:
                        advice = "Use 'unlabelled: none' for full masks, or drop a background nobody painted"
                    raise ValueError(f"{value} is both '{name}' and 'unlabelled' in {source.path}. {advice}")
        return self
