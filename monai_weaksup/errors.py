"""The error that users can act on."""


class InputError(ValueError):
    """A file or an argument is wrong. The message names it and the cause, and needs no traceback."""
