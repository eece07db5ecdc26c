"""Reading JSON and YAML, within limits on their size and nesting.

A file beyond a limit fails as one with bad syntax does, and the caller names it.
"""

from __future__ import annotations

import errno
import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

MAX_TEXT_BYTES = 2**24
"""The size of a JSON file, a table or an image's header."""

MAX_DEPTH = 50
"""How deep lists and mappings may lie within each other."""

MAX_YAML_CHARACTERS = 2**20
MAX_YAML_VALUES = 50_000
"""YAML parses far more slowly than JSON. An alias counts as all that it stands for."""

_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"


def read_document(path: Path) -> bytes:
    """Return the content of a text file.

    Raises:
        OSError: It is unreadable, or larger than `MAX_TEXT_BYTES`.
    """
    with path.open("rb") as file:
        content = file.read(MAX_TEXT_BYTES + 1)
    if len(content) > MAX_TEXT_BYTES:
        raise OSError(errno.EFBIG, f"it is larger than the limit of {MAX_TEXT_BYTES // 2**20} MB")
    return content


def read_json(path: Path) -> Any:
    """Return the value in a JSON file. It fails as `read_document` and `load_json` do."""
    return load_json(read_document(path))


def load_json(text: bytes | str) -> Any:
    """Return the value in a JSON text.

    Raises:
        ValueError: It is not JSON, or is nested too deeply.
    """
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [child for parent in level for child in _children(parent)]
    if level:
        raise ValueError(_TOO_DEEP)
    return value


def read_config(path: Path) -> Any:
    """Return a bundle's config, which is JSON or YAML with typed values, as MONAI would read it.

    Raises:
        OSError: As `read_document`.
        ValueError: As `load_json`.
        yaml.YAMLError: It is not YAML, or is beyond a limit.
    """
    if path.suffix.lower() == ".json":
        return read_json(path)
    text = read_document(path)
    yaml.compose(text, BoundedLoader)
    return yaml.safe_load(text)


def _children(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, list) else ()


class BoundedLoader(yaml.BaseLoader):
    """A YAML loader that stops as soon as a document is beyond a limit."""

    def __init__(self, stream: bytes | str) -> None:
        if len(stream) > MAX_YAML_CHARACTERS:
            raise yaml.MarkedYAMLError(problem=f"it has more than {MAX_YAML_CHARACTERS:,} characters")
        super().__init__(stream)
        self._depth = self._values = self._characters = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            node = super().compose_node(parent, index)
            self._count_copy(node, self._depth + 1, event.start_mark)
            return node
        self._depth += 1
        self._count(getattr(event, "value", ""), self._depth, event.start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _count_copy(self, node: Any, depth: int, mark: Any) -> None:
        if node.end_mark is None:
            raise yaml.MarkedYAMLError(problem="an alias contains itself", problem_mark=mark)
        if isinstance(node, yaml.ScalarNode):
            self._count(node.value, depth, mark)
            return
        self._count("", depth, mark)
        is_mapping = isinstance(node, yaml.MappingNode)
        for child in itertools.chain.from_iterable(node.value) if is_mapping else node.value:
            self._count_copy(child, depth + 1, mark)

    def _count(self, text: str, depth: int, mark: Any) -> None:
        self._values += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=_TOO_DEEP, problem_mark=mark)
        if self._values > MAX_YAML_VALUES or self._characters > MAX_YAML_CHARACTERS:
            raise yaml.MarkedYAMLError(
                problem=f"with its aliases written out, it is beyond the limit of {MAX_YAML_VALUES:,} values "
                f"or {MAX_YAML_CHARACTERS:,} characters",
                problem_mark=mark,
            )
