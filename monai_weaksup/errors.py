"""The error that users can act on."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file or an argument is wrong. The message names it and the cause, and needs no traceback."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the nearest choice, or else all of them."""
    spelt = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), spelt, n=1)
    return f"Did you mean '{spelt[nearest[0]]}'?" if nearest else f"Choose from {', '.join(spelt.values())}"
