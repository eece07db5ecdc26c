"""The classes of a model, and the way between label values, channels and a network's output."""

from __future__ import annotations

from dataclasses import dataclass

UNLABELLED = -1
"""The channel index of a voxel that nobody annotated."""

MAX_LABEL_VALUE = 2**16 - 1
"""The largest value that a class may have in a label map."""

BACKGROUND = "background"
"""The name of channel 0."""


@dataclass(frozen=True)
class LabelSpace:
    """The classes to segment, in channel order. Channel 0 is the background.

    Attributes:
        names: The name of each channel.
        values: Each channel's value in a predicted label map, which is 0 for the background.
        painted_background: The value of background strokes in annotations, if there are any.
        if_missing: Pairs of a class's name and what the dataset file says of an annotation that lacks it:
            `"absent"` or `"not_drawn"`.
    """

    names: tuple[str, ...] = (BACKGROUND, "foreground")
    values: tuple[int, ...] = (0, 1)
    painted_background: int | None = None
    if_missing: tuple[tuple[str, str], ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    def channels_by_value(self, unlabelled: int | None) -> dict[int, int]:
        """Return the channel index of every value that an annotation may hold.

        Args:
            unlabelled: The annotation's value for "not annotated", or `None` for a full mask. In a
                full mask 0 is background, whichever value background strokes have elsewhere.
        """
        channels = {value: channel for channel, value in enumerate(self.values) if channel > 0}
        if self.painted_background is not None:
            channels[self.painted_background] = 0
        return channels | ({0: 0} if unlabelled is None else {unlabelled: UNLABELLED})
