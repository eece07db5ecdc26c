"""The colour of each class, the same in every picture, legend and written segmentation."""

from __future__ import annotations

from monai_weaksup.io.segments import class_colour

_BACKGROUND_STROKES = (0x56, 0xB4, 0xE9)  # Sky blue, from the palette of the first classes.


def channel_colour(channel: int) -> tuple[int, ...]:
    """Return a channel's red, green and blue bytes."""
    return class_colour(channel) if channel else _BACKGROUND_STROKES


def css_colours(channels: int) -> list[str]:
    """Return each channel's colour as `#rrggbb`."""
    return [f"#{bytes(channel_colour(channel)).hex()}" for channel in range(channels)]
