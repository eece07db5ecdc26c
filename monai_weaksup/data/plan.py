"""Everything that is decided before training, and that a bundle must remember."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field
from typing import TypedDict

import numpy as np

from monai_weaksup.data.cases import BACKGROUND, Classes
from monai_weaksup.data.method_choice import NEEDS_UNANNOTATED

THICK_RATIO = 2.5
"""Slices count as thick from this many times the finest spacing."""


class ChannelScale(TypedDict):
    """What one image channel holds, and how it is normalised.

    Attributes:
        name: What the data set calls it. Another data set's channels are matched to it by this.
        modality: `"ct"`, `"mr"`, `"pet"` or `"other"`.
        window: The values that map to -2 and 2. None standardises each scan by itself.
        hounsfield: Whether the training scans were in Hounsfield units, or None if that is in doubt.
            Prediction refuses a scan that is surely otherwise.
    """

    name: str
    modality: str
    window: Sequence[float] | None
    hounsfield: bool | None


class SingleStructure(TypedDict):
    """Channels that together form one structure, and the volume in mL below which a piece cannot be it."""

    channels: Sequence[int]
    island_ml: float


class SourceProfile(TypedDict):
    """What adaptation needs to know of the training scans, as means and ranges over several of them.

    Attributes:
        volume_ml: The smallest and largest plausible volume of each foreground class.
        axes_mm: The same for its standard deviation along each principal axis, longest first.
        stability: The usual Dice between its predictions in two views of a scan.
        quantiles: Per image channel, the mean of evenly spaced quantiles of the prepared intensities.
    """

    volume_ml: Sequence[Sequence[float]]
    axes_mm: Sequence[Sequence[Sequence[float]]]
    stability: Sequence[float]
    quantiles: Sequence[Sequence[float]]


class TrainingRanges(TypedDict):
    """What was usual in the training scans and their labels. Prediction flags what is not.

    Attributes:
        extent_mm: The usual length of a scan's longest side.
        intensities: Per channel of the network, the range of a few statistics after normalisation.
        volume_ml: The range of each foreground class. It starts at 0 for a class that may be absent.
        edge_share: Per foreground class and axis, how much of its largest section may lie at a scan's edge.
    """

    extent_mm: float
    intensities: Sequence[Sequence[Sequence[float]]]
    volume_ml: Sequence[Sequence[float]]
    edge_share: Sequence[Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """How scans are prepared, and which network is trained on them for how long.

    A bundle stores these arguments in its configs. They hold aggregates only, and nothing of one patient.
    The defaults describe a small example, with which an untrained template can be inspected.

    Attributes:
        class_names: The name of each output channel. Channel 0 is the background.
        class_values: Each channel's value in a predicted label map.
        channels: Image channels per scan.
        channel_endings: How the names of a scan's files end, if it has one per channel. None recognises
            nnU-Net's numbers, unless there is one channel: then each file is a scan.
        normalisation: A record for each of a scan's channels. By default they are MR.
        channel_order: The scan's channel behind each of the network's. By default the order is the same.
        axes: The world direction of each array axis, such as `"SRA"`. Thick slices stack along the first.
        spacing: Voxel size in mm along those axes.
        ct_window: The first CT channel's window. Bundles of format 1 pass it in place of `normalisation`.
        patch_size: Voxels per training patch.
        batch_size: Annotated patches per step. Self-training adds as many without annotations.
        kernel_sizes: The U-Net's kernel at each level.
        strides: The stride into each level.
        filters: The channels at each level.
        precision: The network's arithmetic in training: `"float32"`, or `"bfloat16"` where the device has it.
        steps: Optimiser steps.
        seed: Seeds the weights and the sampling.
        methods: The names of the methods that training uses beside its objective.
        single_structures: Groups of channels that the annotations showed to be one structure each.
            Prediction drops the small islands that lie apart from it.
        volume_priors: The smallest and largest volume in mL of the classes for which the dataset file
            stated them, by name. Prediction flags volumes outside them.
        profile: What the trained network made of its training scans. Adaptation compares new scans to it.
        ranges: What was usual in those scans.
        corrections: What `weaksup adapt` chose to do to every scan of its site, by name.
    """

    class_names: Sequence[str] = (BACKGROUND, "foreground")
    class_values: Sequence[int] = (0, 1)
    channels: int = 1
    channel_endings: Sequence[str] | None = None
    normalisation: Sequence[ChannelScale] = ()
    channel_order: Sequence[int] = ()
    axes: str = "RAS"
    spacing: Sequence[float] = (1.0, 1.0, 1.0)
    ct_window: InitVar[Sequence[float] | None] = None
    patch_size: Sequence[int] = (32, 32, 32)
    batch_size: int = 2
    kernel_sizes: Sequence[Sequence[int]] = ((3, 3, 3),) * 3
    strides: Sequence[Sequence[int]] = ((1, 1, 1), (2, 2, 2), (2, 2, 2))
    filters: Sequence[int] = (16, 32, 64)
    precision: str = "float32"
    steps: int = 1000
    seed: int = 0
    methods: Sequence[str] = ()
    single_structures: Sequence[SingleStructure] = ()
    volume_priors: Mapping[str, Sequence[float]] = field(default_factory=dict)
    profile: SourceProfile | None = None
    ranges: TrainingRanges | None = None
    corrections: Sequence[str] = ()

    def __post_init__(self, ct_window: Sequence[float] | None) -> None:
        if self.channels == 1 and self.channel_endings is None:
            object.__setattr__(self, "channel_endings", [])
        if not self.channel_order:
            object.__setattr__(self, "channel_order", list(range(self.channels)))
        if not self.normalisation:
            object.__setattr__(self, "normalisation", self._one_scale_for_all(ct_window))
        windows = (scale["window"] for scale in self.normalisation if scale["modality"] == "ct")
        object.__setattr__(self, "ct_window", next(windows, None))

    def _one_scale_for_all(self, window: Sequence[float] | None) -> list[ChannelScale]:
        """Return the records of a format 1 plan, which had one window for all channels, or none."""
        modality, hounsfield = "mr", None
        if window is not None:
            modality = "ct"
            # It could be declared for scans in any units. Only Hounsfield's go below 0.
            darkest = self.profile["quantiles"][0][0] if self.profile else -2
            if self.channels == 1 and np.interp(darkest, [-2, 2], window) < -50 and window[0] < -100:
                hounsfield = True
        return [
            ChannelScale(name=name, modality=modality, window=window, hounsfield=hounsfield)
            for name in default_channel_names(self.channels, self.channel_endings)
        ]

    @property
    def channel_names(self) -> list[str]:
        """What to call each image channel, in the network's order."""
        return [scale["name"] for scale in self.network_scales]

    @property
    def network_scales(self) -> list[ChannelScale]:
        """The records of `normalisation`, in the network's order."""
        return [self.normalisation[index] for index in self.channel_order]

    def describe_normalisation(self) -> str:
        """Say how each image channel is normalised, for a reader."""
        phrases = []
        for scale in self.network_scales:
            phrase = "standardised per scan"
            if scale["window"] is not None:
                phrase = "{} in a window from {:g} to {:g}".format(
                    scale["modality"].upper(), *scale["window"]
                )
            phrases.append(phrase if self.channels == 1 else f"{scale['name']}: {phrase}")
        return "; ".join(phrases)

    @property
    def classes(self) -> Classes:
        """The classes, as predictions number them."""
        return Classes(tuple(self.class_names), tuple(self.class_values))

    @property
    def divisor(self) -> list[int]:
        """What the network's input size must be a multiple of, per axis."""
        return np.prod(self.strides, axis=0).tolist()

    @property
    def needs_unannotated(self) -> bool:
        """Whether a method also learns from scans without their annotations."""
        return not NEEDS_UNANNOTATED.isdisjoint(self.methods)

    @property
    def thick_slices(self) -> bool:
        """Whether the first axis is too coarse to be mixed with the others."""
        return is_thick(self.spacing)


def default_channel_names(channels: int, endings: Sequence[str] | None) -> list[str]:
    """Name each channel of a scan by its files' ending, or else by its number."""
    if channels == 1:
        return ["image"]
    if endings and len(endings) == channels:
        return list(endings)
    return [f"channel {index}" for index in range(channels)]


def stored_spacing(spacing: np.ndarray) -> list[float]:
    """Drop the noise of a header's arithmetic from a voxel size, but no digit of one in micrometres."""
    return [float(f"{mm:.5g}") for mm in spacing]


def is_thick(spacing: Sequence[float] | np.ndarray) -> bool:
    """Tell whether the first axis is much coarser than both others."""
    return bool(spacing[0] >= THICK_RATIO * max(spacing[1:]))
