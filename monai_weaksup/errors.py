"""The error that users can act on, and phrases for its messages."""

import difflib
from collections.abc import Iterable, Sequence


class InputError(ValueError):
    """A file or an argument is wrong. The message names it and the cause, and needs no traceback."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest choice, or else all of them."""
    spelt = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), spelt, n=1)
    return f"Did you mean '{spelt[nearest[0]]}'?" if nearest else f"Choose from {', '.join(spelt.values())}"


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, as in `1 case` and `2 cases`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def first_few(items: Sequence[object], most: int = 5) -> str:
    """List the first items and count the others, as in `a, b and 3 more`."""
    listed = ", ".join(map(str, items[:most]))
    return f"{listed} and {len(items) - most} more" if len(items) > most else listed
