"""The thresholds of planning."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PlanningRule:
    """How much of a data set is looked at, and what follows from it.

    Attributes:
        cases_read: The evenly spaced cases whose voxels are read.
        cases_per_class: More are read until each class is in this many.
        in_air: At least this share of a CT set shows air.
        narrowest_window: The least width of a CT window, in HU.
        voxels_across_smallest: Coarser voxels must leave this many along the smallest class's strokes.
        voxels_without_stem: A stem gains no accuracy on scans of up to this many voxels.
        patches_per_scan: Behind a stem, a scan is coarsened to this many patches' voxels.
        voxels_into_thinnest: But this many must be left between the thinnest class's middle and its edge.
        near_voxels: How far from a class that edge is looked for.
        depth_samples: From how many of its voxels.
        smallest_feature_map: An axis is not pooled to fewer voxels.
        most_refinement: A stated spacing that is finer than the scans' by more is in the wrong unit.
        near_spacing: Within this factor, the voxels of a model to start from suit the new scans too.
        fewest_filters: A student's levels are no narrower.
        unannotated_patches: Preparing scans of this many patches' voxels takes a small share of the run.
        unannotated_voxels: Nor are more used than this, which takes 16 GB of disk while the run lasts.
        unannotated_cases: But so many scans are always used.
    """

    cases_read: int = 8
    cases_per_class: int = 3
    in_air: float = 0.25
    narrowest_window: float = 400
    voxels_across_smallest: int = 12
    voxels_without_stem: int = 1_200_000
    patches_per_scan: int = 5
    voxels_into_thinnest: int = 3
    near_voxels: int = 30
    depth_samples: int = 300
    smallest_feature_map: int = 4
    most_refinement: float = 10
    near_spacing: float = 1.5
    fewest_filters: int = 8
    unannotated_patches: int = 10_000
    unannotated_voxels: int = 2**31
    unannotated_cases: int = 4


PLANNING = PlanningRule()
