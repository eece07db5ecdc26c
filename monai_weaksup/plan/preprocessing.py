"""How a scan becomes the network's input."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

THICK_RATIO = 2.5
"""Slices count as thick from this many times the spacing within them."""


@dataclass(frozen=True)
class Channel:
    """What one image channel holds, and how it is normalised.

    Attributes:
        name: What the data set calls it. Another data set's channels are matched to it by this.
        modality: `"ct"`, `"mr"`, `"pet"` or `"other"`.
        window: The values that map to -2 and 2. None standardises each scan by itself.
        hounsfield: Whether the training scans were in Hounsfield units, or None if that is in doubt.
            Prediction refuses a scan that is surely otherwise.
    """

    name: str = "image"
    modality: str = "mr"
    window: Sequence[float] | None = None
    hounsfield: bool | None = None

    def describe(self) -> str:
        """Say how it is normalised, for a reader."""
        if self.window is None:
            return "standardised per scan"
        low, high = self.window
        return f"{self.modality.upper()} in a window from {low:g} to {high:g}"


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The channels of a scan, and the grid on which the network sees it.

    Attributes:
        channels: A scan's image channels, in the order of its files.
        channel_endings: How the names of those files end, if there is one per channel. None recognises
            nnU-Net's numbers, unless there is one channel: then each file is a scan.
        channel_order: The scan's channel behind each of the network's. By default the order is the same.
        axes: The world direction of each array axis, such as `"SRA"`. Thick slices stack along the first.
        spacing: Voxel size in mm along those axes.
    """

    channels: Sequence[Channel] = (Channel(),)
    channel_endings: Sequence[str] | None = None
    channel_order: Sequence[int] = ()
    axes: str = "RAS"
    spacing: Sequence[float] = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        if len(self.channels) == 1 and self.channel_endings is None:
            object.__setattr__(self, "channel_endings", [])
        if not self.channel_order:
            object.__setattr__(self, "channel_order", list(range(len(self.channels))))

    @property
    def network_channels(self) -> list[Channel]:
        """The channels in the network's order."""
        return [self.channels[index] for index in self.channel_order]

    @property
    def channel_names(self) -> list[str]:
        """Their names."""
        return [channel.name for channel in self.network_channels]

    @property
    def thick_slices(self) -> bool:
        """Whether the first axis is too coarse to be mixed with the others."""
        return thick_axis(self.spacing) == 0

    def describe_normalisation(self) -> str:
        """Say how each channel is normalised, for a reader."""
        if len(self.channels) == 1:
            return self.channels[0].describe()
        return "; ".join(f"{channel.name}: {channel.describe()}" for channel in self.network_channels)


def default_channel_names(channels: int, endings: Sequence[str] | None) -> list[str]:
    """Name each channel of a scan by its files' ending, or else by its number."""
    if channels == 1:
        return ["image"]
    if endings and len(endings) == channels:
        return list(endings)
    return [f"channel {index}" for index in range(channels)]


def slice_spacing(spacing: ArrayLike, shape: Sequence[int] | None = None) -> np.ndarray:
    """Return a scan's voxel size in mm, with a lone slice counted as thick whatever its header says."""
    spacing = np.asarray(spacing)
    return spacing if shape is None else np.where(np.equal(shape, 1), 10 * spacing.max(), spacing)


def slice_axis(spacing: ArrayLike, shape: Sequence[int] | None = None) -> int:
    """Return the axis across a scan's slices: its only flat one, else its coarsest, else its last."""
    spacing = slice_spacing(spacing, shape)
    return int(np.flatnonzero(spacing >= 0.9 * spacing.max())[-1])


def thick_axis(spacing: ArrayLike, shape: Sequence[int] | None = None) -> int | None:
    """Return the `slice_axis` if it is too coarse to be mixed with the others, and otherwise None."""
    spacing = slice_spacing(spacing, shape)
    return slice_axis(spacing) if spacing.max() >= THICK_RATIO * np.median(spacing) else None
