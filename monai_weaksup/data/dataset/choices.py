"""The keys of a dataset file that take a decision away from planning."""

from __future__ import annotations

import inspect
import json
import re
from typing import Annotated, Any, Generic, TypeVar

from pydantic import Field, FiniteFloat, field_validator, model_validator

from monai_weaksup.data.dataset.parsing import StrictModel
from monai_weaksup.errors import suggest

AXIS_NAMES = {"R": "LR", "A": "AP", "S": "SI"}
"""What a dataset file calls each of a plan's axes."""

_Number = TypeVar("_Number")


class PerAxis(StrictModel, Generic[_Number]):
    """A number for each of the patient's axes, whichever order a file stores them in."""

    LR: _Number
    AP: _Number
    SI: _Number

    def along(self, axes: str) -> list[_Number]:
        """Return the numbers in the order of a plan's axes, such as `"SRA"`."""
        return [getattr(self, AXIS_NAMES[axis]) for axis in axes]

    @model_validator(mode="before")
    @classmethod
    def _name_axes(cls, content: Any) -> Any:
        if isinstance(content, list):
            raise ValueError("a list leaves the axes' order open. Give one number, or {LR: …, AP: …, SI: …}")
        return content if isinstance(content, dict) else dict.fromkeys(cls.model_fields, content)


class PlanChoices(StrictModel):
    """What a dataset file decides itself. Planning decides whatever is None.

    Attributes:
        network: A config for `with_network`.
        spacing: The voxel size in mm at which the network sees the scans.
        patch: The voxels of a training patch.
        window: The lowest and highest value, in HU, that the network tells apart in a CT.
    """

    network: dict[str, Any] | None = None
    spacing: PerAxis[Annotated[FiniteFloat, Field(gt=0)]] | None = None
    patch: PerAxis[Annotated[int, Field(ge=1, le=1024)]] | None = None
    window: list[FiniteFloat] | None = None

    @field_validator("window")
    @classmethod
    def _check_window(cls, window: list[float]) -> list[float]:
        if len(window) != 2 or window[0] >= window[1]:
            raise ValueError("expected the lowest and the highest value in HU, as in [-160, 240]")
        return window

    @field_validator("network", mode="before")
    @classmethod
    def _read_network(cls, entry: Any) -> dict[str, Any]:
        from monai.networks import nets  # It takes seconds, and most files name no network.

        arguments = dict(entry) if isinstance(entry, dict) else {"name": entry}
        name = arguments.pop("name", None)
        if not isinstance(name, str):
            raise ValueError("expected a name, or a name with arguments: {name: SegResNet, init_filters: 16}")
        classes = dict(inspect.getmembers(nets, inspect.isclass))
        if name not in classes:
            names = {each.__name__ for each in classes.values()}
            raise ValueError(f"MONAI has no network '{name}'. {suggest(name, sorted(names))}")
        parameters = inspect.signature(classes[name]).parameters
        for key in arguments:
            if key in ("spatial_dims", "in_channels", "out_channels", "img_size"):
                raise ValueError(f"'{key}' follows from the scans, the classes and the patch. Leave it out")
            if key == "pretrained":
                raise ValueError("'pretrained' would download weights. Start from a model with --from")
            if key not in parameters:
                raise ValueError(f"{name} has no argument '{key}'. {suggest(key, parameters)}")
        return {"_target_": classes[name].__name__, **_typed(arguments)}


def _typed(value: Any) -> Any:
    """Turn the text of a network's arguments into numbers, booleans, None and plain words."""
    if isinstance(value, list):
        return [_typed(each) for each in value]
    if isinstance(value, dict):
        return {_word(key): _typed(each) for key, each in value.items()}
    if re.fullmatch(r"true|false|null|-?\d+(\.\d+)?(e[+-]?\d+)?", value.lower()):
        return json.loads(value.lower())
    return None if value.lower() == "none" else _word(value)


def _word(text: str) -> str:
    """Refuse all that MONAI's configs could take for syntax, since the bundle will store it in one."""
    if not re.fullmatch(r"[A-Za-z][\w-]*", text):
        raise ValueError(f"'{text}' is no number, true, false, none or plain word")
    return text
