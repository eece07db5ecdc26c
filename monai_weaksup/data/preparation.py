"""A scan as the network sees it."""

from __future__ import annotations

import math

import torch

from monai_weaksup.data.intensity import normalise
from monai_weaksup.data.layout import Layout
from monai_weaksup.data.plan import Plan
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume

_MOST_VOXELS = 2**30


def prepare_image(scan: Volume, plan: Plan, name: object) -> tuple[torch.Tensor, Layout]:
    """Reorient, resample and normalise a scan, the same way for training and for prediction.

    Raises:
        InputError: The scan, which the message calls `name`, has the wrong channels or is too large.
    """
    if len(scan.data) != plan.channels:
        raise InputError(f"{name} has {len(scan.data)} image channels, but the model takes {plan.channels}.")
    layout = Layout.of(scan.grid, plan)
    if math.prod(layout.shape) > _MOST_VOXELS:
        raise InputError(
            f"{name} would have {math.prod(layout.shape):,} voxels at the model's {plan.spacing} mm, "
            f"more than the limit of {_MOST_VOXELS:,}. Is the voxel size in its header right?"
        )
    return normalise(layout.apply(torch.as_tensor(scan.data)), plan.ct_window), layout


def preparation_settings(plan: Plan) -> tuple[object, ...]:
    """Return all that `prepare_image` takes from a plan, so that a cache can tell when it has changed."""
    return plan.axes, tuple(plan.spacing), tuple(plan.ct_window or ())
