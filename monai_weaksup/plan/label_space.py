"""The classes of a model, and the way between label values, channels and a network's output."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:  # Commands that run no network must not wait for PyTorch to be imported.
    from torch import Tensor

Array = TypeVar("Array", np.ndarray, "Tensor")

UNLABELLED = -1
"""The channel index of a voxel that nobody annotated."""

MAX_LABEL_VALUE = 2**16 - 1
"""The largest value that a class may have in a label map."""

BACKGROUND = "background"
"""The name of channel 0."""


@dataclass(frozen=True)
class LabelSpace:
    """The classes to segment, in channel order. Channel 0 is the background.

    A voxel has one class. It is known by its *value* in files, by its *channel* in arrays and networks, and
    by its *name* to people. All translation between them happens here.

    Example:
        >>> classes = LabelSpace(("background", "liver", "spleen"), (0, 5, 2))
        >>> scores = np.array([[0.1, 0.8], [0.7, 0.1], [0.2, 0.1]])
        >>> classes.decode(classes.most_likely(scores, axis=0)).tolist()
        [5, 0]

    Attributes:
        names: The name of each channel.
        values: Each channel's value in a predicted label map, which is 0 for the background.
        painted_background: The value of background strokes in annotations, if there are any.
        if_missing: Pairs of a class's name and what the dataset file says of an annotation that lacks it:
            `"absent"` or `"not_drawn"`.
        sigmoid: Whether the network has an independent output for each foreground class and none for the
            background, as some bundles from elsewhere do. Otherwise it has a softmax over all channels.
    """

    names: tuple[str, ...] = (BACKGROUND, "foreground")
    values: tuple[int, ...] = (0, 1)
    painted_background: int | None = None
    if_missing: tuple[tuple[str, str], ...] = ()
    sigmoid: bool = False

    @classmethod
    def numbered(cls, count: int) -> LabelSpace:
        """Return that many classes, the background among them, for a network that names none."""
        return cls(tuple(map(str, range(count))), tuple(range(count)))

    def __len__(self) -> int:
        return len(self.names)

    @property
    def names_by_value(self) -> dict[int, str]:
        """The name of each value in a predicted label map, in channel order."""
        return dict(zip(self.values, self.names, strict=True))

    @property
    def dtype(self) -> type[np.integer]:
        """The type of a label map's voxels: bytes if the values fit, and else one that PyTorch can count."""
        return np.uint8 if max(self.values) < 256 else np.int32

    def activate(self, logits: Tensor, *, axis: int) -> Tensor:
        """Turn a network's outputs along `axis` into the probability of each channel."""
        if not self.sigmoid:
            return logits.softmax(axis)
        import torch

        foreground = logits.sigmoid()
        return torch.cat([1 - foreground.amax(axis, keepdim=True), foreground], axis)

    @staticmethod
    def most_likely(scores: Array, *, axis: int) -> Array:
        """Return the channel with the highest probability or softmax logit. `axis` is removed."""
        if isinstance(scores, np.ndarray):
            return scores.argmax(axis)
        return scores.max(axis).indices  # Far faster than `argmax` on a CPU.

    def decode(self, channels: np.ndarray) -> np.ndarray:
        """Return the label map of these channels."""
        return np.array(self.values, self.dtype)[channels]

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Return the channels of a predicted label map. An annotation needs `channels_by_value`."""
        channels = np.zeros(max(self.values) + 1, np.int16)
        channels[list(self.values)] = range(len(self))
        return channels[values]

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
