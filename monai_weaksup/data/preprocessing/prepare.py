"""A scan as the network sees it."""

from __future__ import annotations

import math

import torch

from monai_weaksup.data.preprocessing.intensity import darken_padding, is_padded, normalise
from monai_weaksup.data.preprocessing.layout import Layout
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume
from monai_weaksup.plan import Plan

_MOST_VOXELS = 2**30


def prepare_image(scan: Volume, plan: Plan, name: object) -> tuple[torch.Tensor, Layout]:
    """Reorient, resample and normalise a scan, the same way for training and for prediction.

    Raises:
        InputError: The scan, which the message calls `name`, has the wrong channels or is too large.
    """
    require_channels(scan, plan, name)
    preprocessing, layout = plan.preprocessing, Layout.of(scan.grid, plan)
    if math.prod(layout.shape) > _MOST_VOXELS:
        raise InputError(
            f"{name} would have {math.prod(layout.shape):,} voxels at the model's {preprocessing.spacing} "
            f"mm, more than the limit of {_MOST_VOXELS:,}. Is the voxel size in its header right?"
        )
    windows = [channel.window for channel in preprocessing.channels]
    padded = [index for index, window in enumerate(windows) if window is None and is_padded(scan.data[index])]
    if padded:
        values = scan.data.copy()
        for index in padded:
            values[index] = darken_padding(values[index])
        # Resampling first would blend the padding into values that the statistics cannot tell from tissue.
        prepared = layout.apply(normalise(torch.as_tensor(values), windows))
    else:
        prepared = normalise(layout.apply(torch.as_tensor(scan.data)), windows)
    return prepared[list(preprocessing.channel_order)], layout


def require_channels(scan: Volume, plan: Plan, name: object) -> None:
    """Raise `InputError` unless a scan has as many channels as the plan."""
    found, wanted = len(scan.data), len(plan.preprocessing.channels)
    if found != wanted:
        raise InputError(f"{name} has {found} image channels, but the model takes {wanted}.")
