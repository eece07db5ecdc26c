"""Refusing a scan that cannot suit a model, before any mask is made. Mere doubts are `flags`."""

from __future__ import annotations

import numpy as np

from monai_weaksup.data.planning.ranges import longest_side_mm
from monai_weaksup.data.preprocessing.hounsfield import is_surely_ct, why_not_hounsfield
from monai_weaksup.data.preprocessing.intensity import sample_intensities
from monai_weaksup.data.preprocessing.prepare import require_channels
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, Volume
from monai_weaksup.plan import Channel, Plan

_ABSURD_FACTOR = 5  # A header in cm is off by 10. A crop, or a finer scan, changes only one of the two sizes.


def require_suitable(scan: Volume, plan: Plan, name: object) -> None:
    """Check a scan, which messages call `name`, as it was read.

    Raises:
        InputError: It has the wrong channels, modality or intensity scale, or is blank, or the size of its
            voxels is absurd.
    """
    require_channels(scan, plan, name)
    require_content(scan, name)
    _require_plausible_size(scan.grid, plan, name)
    for channel, scale in zip(scan.data, plan.preprocessing.channels, strict=True):
        subject = str(name) if len(plan.preprocessing.channels) == 1 else f"In {name}, '{scale.name}'"
        if fault := _wrong_units(sample_intensities(channel), scale):
            order = " Are the channels in the right order?" if len(plan.preprocessing.channels) > 1 else ""
            raise InputError(f"{subject} {fault}{order}")


def require_content(scan: Volume, name: object) -> None:
    """Raise `InputError` if a scan is blank."""
    if all(channel.min() == channel.max() for channel in scan.data):
        raise InputError(
            f"{name} is blank: all its voxels have the value {scan.data.flat[0]:g}. Export it again."
        )


def _require_plausible_size(grid: Grid, plan: Plan, name: object) -> None:
    """Refuse a scan whose voxels and whole field of view are both far too small, or both far too large."""
    # Without stored ranges a patch stands in for a training scan, which is at least about as large.
    patch_mm = longest_side_mm(
        Grid(tuple(plan.schedule.patch_size), np.diag([*plan.preprocessing.spacing, 1]))
    )
    usual_mm = plan.measured.ranges["extent_mm"] if plan.measured.ranges else patch_mm
    in_plane = np.min(grid.spacing, where=np.greater(grid.shape, 1), initial=grid.spacing.max())
    voxels, extent = in_plane / min(plan.preprocessing.spacing), longest_side_mm(grid) / usual_mm
    if max(voxels, extent) < 1 / _ABSURD_FACTOR or min(voxels, extent) > _ABSURD_FACTOR:
        raise InputError(
            f"{name} has voxels of {in_plane:.3g} mm and is {longest_side_mm(grid):.3g} mm long, but the "
            f"model works at {min(plan.preprocessing.spacing):.3g} mm. Is its header in mm? "
            "Correct its voxel size."
        )


def _wrong_units(values: np.ndarray, scale: Channel) -> str | None:
    if scale.hounsfield and (cause := why_not_hounsfield(values)):
        return (
            f"is not CT in Hounsfield units, which the model takes. Its values run from {values.min():.4g} "
            f"to {values.max():.4g}, and {cause}. If it is CT, export it without a window or an offset."
        )
    if scale.hounsfield is False and is_surely_ct(values):
        return (
            "is CT, with air near -1000 and soft tissue near 0, but the model was trained on another "
            "modality. Use a model for CT."
        )
    return None
