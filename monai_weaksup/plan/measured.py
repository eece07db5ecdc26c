"""What training found out about its cases, as aggregates over several of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict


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
class Measured:
    """The results of a training, beside its weights. An untrained plan has none.

    Attributes:
        single_structures: Groups of channels that the annotations showed to be one structure each.
            Prediction drops the small islands that lie apart from it.
        profile: What the trained network made of its training scans. Adaptation compares new scans to it.
        ranges: What was usual in those scans.
    """

    single_structures: Sequence[SingleStructure] = ()
    profile: SourceProfile | None = None
    ranges: TrainingRanges | None = None
