"""Reading the YAML that people type."""

from __future__ import annotations

from typing import Any

import yaml

from monai_weaksup.io.documents import BoundedLoader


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
