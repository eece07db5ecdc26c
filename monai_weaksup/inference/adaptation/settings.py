"""The thresholds of adaptation, by the heuristic that they belong to."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ViewSettings:
    """The test-time augmentation.

    Attributes:
        angle: The rotation about a random axis, in radians.
        in_plane_angle: The mean rotation of thick slices, which turn only in their plane.
        stretch: The largest change of scale along an axis, or the mean one for thick slices.
        compared: The views, beside the scan itself, by whose agreement a model is judged.
        averaged: Those in a prediction that is averaged over views.
    """

    angle: float = 0.17
    in_plane_angle: float = 0.25
    stretch: float = 0.08
    compared: int = 2
    averaged: int = 6


@dataclass(frozen=True)
class RegionSettings:
    """The region of interest, which is all that views and gradients see of a scan.

    Attributes:
        most_voxels: Its size, unless one window of the inferer is larger.
        margin: Around the foreground, in voxels of the finest axis.
        stray_share: This much of the foreground on each side does not widen it.
        whole_share: With this much of a class it counts as holding all of it.
    """

    most_voxels: int = 2**20
    margin: int = 20
    stray_share: float = 0.005
    whole_share: float = 0.9


@dataclass(frozen=True)
class SearchSettings:
    """What is tried, and when. Instability is the change between views, as a multiple of the usual change.

    Attributes:
        usual_stability: The Dice between views that is assumed of a network without a profile.
        stable_up_to: The instability up to which a scan counts as one that the network knows.
        unstable_from: The instability that few scans of the training site reach.
        least_gain: The share of the missing consensus that a correction must make up.
        least_stability: Below this Dice the views are mostly noise, and so is their mean.
        share_of_statistics: How far batch norm moves towards the scan's own statistics.
        smoothing: The deviation of the Gaussian against noise, in voxels of the finest axis.
    """

    usual_stability: float = 0.95
    stable_up_to: float = 1.25
    unstable_from: float = 3.0
    least_gain: float = 0.07
    least_stability: float = 0.75
    share_of_statistics: float = 0.7
    smoothing: float = 0.6


@dataclass(frozen=True)
class Limits:
    """How far a class may move.

    Attributes:
        leeway: Its change in Dice beyond the free one, as a multiple of the change between views.
        least_share: What must be left of its volume, unless that was implausibly large.
    """

    leeway: float
    least_share: float


@dataclass(frozen=True)
class GuardSettings:
    """When a change to a prediction is refused.

    Attributes:
        strict: For a change that may buy stability with accuracy, as gradient steps do by eroding a class.
        lenient: For all changes together. Views understate an error that they share, such as a wrong pose.
        free_change: A class may change by this much in Dice, however stable it is.
        false_find: A class with no more stability than this may be a false find, and is free to shrink.
        trace: A find under this share of the smallest plausible volume is no sign that the class is there.
        growth: Growing by more than this factor takes nearly the usual stability.
        nearly_usual: The share of the usual stability that counts as nearly all of it.
        volume_slack: A rise in the logarithm of a volume's distance from its range that may be chance.
        stability_slack: A fall in stability that may be chance.
    """

    strict: Limits = Limits(1.5, 0.85)
    lenient: Limits = Limits(4.0, 0.5)
    free_change: float = 0.04
    false_find: float = 0.5
    trace: float = 0.1
    growth: float = 1.25
    nearly_usual: float = 0.8
    volume_slack: float = 0.1
    stability_slack: float = 0.01


@dataclass(frozen=True)
class ProfileSettings:
    """The ranges that training stores of each class's size.

    Attributes:
        deviations: How far they reach to either side of the mean logarithm, in standard deviations.
        least_deviation: The standard deviation of a volume's logarithm is taken to be at least this.
        false_find: Under this share of its largest volume, a class counts as absent from a scan.
    """

    deviations: float = 2.5
    least_deviation: float = 0.1
    false_find: float = 0.02


VIEWS = ViewSettings()
REGION = RegionSettings()
SEARCH = SearchSettings()
GUARD = GuardSettings()
PROFILE = ProfileSettings()
