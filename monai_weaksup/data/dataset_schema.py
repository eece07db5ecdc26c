"""The keys of a dataset file, and the rules that need no look at the disk."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StringConstraints,
    field_validator,
    model_validator,
)

from monai_weaksup.data.cases import BACKGROUND, MAX_LABEL_VALUE

Modality = Literal["mr", "ct"]


def _parse_none(value: Any) -> Any:
    return None if str(value).lower() in {"none", "null", "~"} else value


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _as_source(value: Any) -> Any:
    return {"path": value} if isinstance(value, str) else value


_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_ClassValue = Annotated[int, Field(ge=0, le=MAX_LABEL_VALUE)]
_Unlabelled = Annotated[
    Annotated[int, Field(ge=-(2**15), le=MAX_LABEL_VALUE)] | None, BeforeValidator(_parse_none)
]
_Millilitres = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Section(BaseModel):
    """A mapping that refuses unknown keys and suggests the nearest known one."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            raise ValueError(f"expected 'key: value' entries with the keys {', '.join(cls.model_fields)}")
        for key in content:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {_suggest(key, cls.model_fields)}")
        return content


class Prior(_Section):
    """What is known about a class without annotating it.

    Attributes:
        volume_ml: The smallest and largest volume that it has in a scan.
    """

    volume_ml: tuple[_Millilitres, _Millilitres]

    @field_validator("volume_ml", mode="before")
    @classmethod
    def _require_pair(cls, bounds: Any) -> Any:
        if not isinstance(bounds, list | tuple) or len(bounds) != 2:
            raise ValueError(f"expected two numbers, as in [1.5, 2.5], but got {bounds!r}")
        return bounds

    @field_validator("volume_ml")
    @classmethod
    def _require_range(cls, bounds: tuple[float, float]) -> tuple[float, float]:
        if bounds[0] > bounds[1] or bounds[1] == 0:
            raise ValueError(f"expected [smallest, largest] with largest above 0, but got {list(bounds)}")
        return bounds


class SourceEntry(_Section):
    """One entry of `annotations`: a file or a folder, perhaps with an `unlabelled` of its own."""

    path: _Text
    unlabelled: _Unlabelled = None


class DatasetFile(_Section):
    """The content of a dataset file, with paths as they were written."""

    images: Annotated[list[_Text], BeforeValidator(_as_list), Field(min_length=1)]
    annotations: Annotated[
        list[Annotated[SourceEntry, BeforeValidator(_as_source)]],
        BeforeValidator(_as_list),
        Field(min_length=1),
    ]
    classes: dict[_Text, _ClassValue]
    unlabelled: _Unlabelled = None
    priors: Annotated[dict[_Text, Prior], BeforeValidator(lambda value: _parse_none(value) or {})] = {}
    modality: Annotated[
        Modality | None, BeforeValidator(lambda value: _parse_none(str(value).lower()) or None)
    ] = None

    @property
    def foreground(self) -> dict[str, int]:
        """The value of each class but the background, in ascending order."""
        by_value = sorted(self.classes.items(), key=lambda item: item[1])
        return {name: value for name, value in by_value if name != BACKGROUND}

    def unlabelled_in(self, source: SourceEntry) -> int | None:
        """Return the source's own `unlabelled`, or else the file's."""
        for section in (source, self):
            if "unlabelled" in section.model_fields_set:
                return section.unlabelled
        raise ValueError(
            f"'unlabelled' is missing for {source.path}. Give the value that means \"not annotated\" "
            "(usually 0 for strokes from a viewer), or none for full masks"
        )

    @field_validator("classes")
    @classmethod
    def _check_classes(cls, classes: dict[str, int]) -> dict[str, int]:
        names: dict[int, str] = {}
        for name, value in classes.items():
            if name[0] in "$@%":
                raise ValueError(f"'{name}' starts with {name[0]}, which MONAI's configs would run as code")
            if value in names:
                raise ValueError(f"'{names[value]}' and '{name}' both have the value {value}")
            if name.lower() in map(str.lower, names.values()):
                raise ValueError(f"'{name}' is listed twice, in different capitals")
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
    def _check_unlabelled(self) -> DatasetFile:
        for source in self.annotations:
            for name, value in self.classes.items():
                if value == self.unlabelled_in(source):
                    advice = "Give them different values"
                    if name == BACKGROUND:
                        advice = "Use 'unlabelled: none' for full masks, or drop a background nobody painted"
                    raise ValueError(f"{value} is both '{name}' and 'unlabelled' in {source.path}. {advice}")
        return self

    @model_validator(mode="after")
    def _check_priors(self) -> DatasetFile:
        for name in self.priors:
            if name not in self.foreground:
                raise ValueError(
                    f"priors: '{name}' is not a foreground class. {_suggest(name, self.foreground)}"
                )
        return self


def _suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    nearest = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from {', '.join(choices)}"
