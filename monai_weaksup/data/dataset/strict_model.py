"""Mappings that people type, whose keys may be misspelt."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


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


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest choice, or else all of them."""
    spelt = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), spelt, n=1)
    return f"Did you mean '{spelt[nearest[0]]}'?" if nearest else f"Choose from {', '.join(spelt.values())}"
