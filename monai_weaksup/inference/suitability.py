"""Refusing a scan that cannot suit a model, before any mask is made. Mere doubts are `flags`."""

from __future__ import annotations

import numpy as np

from monai_weaksup.data.planning.ranges import longest_side_mm
from monai_weaksup.data.preprocessing.blank import is_blank, require_content
from monai_weaksup.data.preprocessing.hounsfield import wrong_units
from monai_weaksup.data.preprocessing.prepare import require_channels
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, Volume
from monai_weaksup.plan import Plan

_ABSURD_FACTOR = 5  # A header in cm is off by 10. A crop, or a finer scan, changes only one of the two sizes.
_ABSURD_ON_ONE_AXIS = 50


def require_suitable(scan: Volume, plan: Plan, name: object) -> None:
    """Check a scan, which messages call `name`, as it was read.

    Raises:
        InputError: It has the wrong channels, modality or intensity scale, or is blank, or the size of its
            voxels is absurd.
    """
    require_channels(scan, plan, name)
    require_content(scan.data, name)
    _require_plausible_size(scan.grid, plan, name)
    for index, (values, channel) in enumerate(zip(scan.data, plan.preprocessing.channels, strict=True)):
        subject = str(name) if len(scan.data) == 1 else f"In {name}, '{channel.name}'"
        if is_blank(values) and not _may_be_blank(plan, index):
            raise InputError(f"{subject} is blank, unlike the training scans'. Export it again.")
        if fault := wrong_units(values, scan.grid, channel):
            order = " Are the channels in the right order?" if len(scan.data) > 1 else ""
            raise InputError(f"{subject} {fault}{order}")


def _may_be_blank(plan: Plan, channel: int) -> bool:
    """Tell whether the training scans may have had nothing but fill there, as for a missing sequence."""
    ranges = plan.measured.ranges
    if not ranges or not ranges["intensities"]:
        return True
    _, most_fill = ranges["intensities"][channel][0]
    return most_fill >= 1


def _require_plausible_size(grid: Grid, plan: Plan, name: object) -> None:
    """Refuse a scan whose voxels and whole field of view are both too small, or too large, or one axis is."""
    spacing, patch = plan.preprocessing.spacing, tuple(plan.schedule.patch_size)
    if plan.measured.ranges:
        usual_mm = plan.measured.ranges["extent_mm"]
    else:  # A patch stands in for a training scan, which is at least about as large.
        usual_mm = longest_side_mm(Grid(patch, np.diag([*spacing, 1])))
    sizes = grid.spacing[np.greater(grid.shape, 1)]
    voxels, extent = sizes.min() / min(spacing), longest_side_mm(grid) / usual_mm
    is_misscaled = max(voxels, extent) < 1 / _ABSURD_FACTOR or min(voxels, extent) > _ABSURD_FACTOR
    is_too_coarse = 1 not in patch and sizes.max() > _ABSURD_ON_ONE_AXIS * max(spacing)  # 2D takes any stack.
    if is_misscaled or is_too_coarse or voxels < 1 / _ABSURD_ON_ONE_AXIS:
        raise InputError(
            f"{name} has voxels of {'x'.join(f'{size:.3g}' for size in sizes)} mm and is "
            f"{longest_side_mm(grid):.3g} mm long, but the model works at {min(spacing):.3g} mm. "
            "Is its header in mm? Correct its voxel size."
        )
