"""Reading the YAML that people type, whose keys may be misspelt or repeated."""

from __future__ import annotations

from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, model_validator

from monai_weaksup.errors import suggest
from monai_weaksup.io.documents import BoundedLoader


class StrictModel(BaseModel):
    """A mapping that refuses unknown keys and suggests the nearest known one."""

    model_config = ConfigDict(frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, content: Any) -> Any:
        if not isinstance(content, dict):
            raise ValueError(f"expected 'key: value' entries with the keys {', '.join(cls.model_fields)}")
        for key in content:
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest(key, cls.model_fields)}")
        return content


def load_yaml(text: bytes | str) -> Any:
    """Return a document with every value as text, so that a class `no` is not a boolean.

    Raises:
        yaml.YAMLError: It is not YAML, repeats a key, or is beyond the limits on size and nesting.
    """
    return yaml.load(text, _TextLoader)


def describe_syntax_error(error: yaml.YAMLError) -> str:
    """Say in a clause what `load_yaml` found wrong."""
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"invalid YAML on line {error.problem_mark.line + 1}: {error.problem}"
    if isinstance(error, yaml.MarkedYAMLError):
        return f"invalid YAML: {error.problem}"
    return f"expected a YAML file in UTF-8 ({str(error).splitlines()[0]})"


class _TextLoader(BoundedLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' appears twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return mapping
