"""The volumes of predicted classes, and whether they are plausible."""

from __future__ import annotations

from collections.abc import Mapping

import torch

from monai_weaksup.data.plan import Plan
from monai_weaksup.io import Volume


def measure_volumes(labels: Volume, plan: Plan) -> dict[str, float]:
    """Return the volume in mL of each foreground class in a map of class values, by name."""
    values = torch.from_numpy(labels.data.ravel(order="K"))  # NumPy would count a copy in 64 bits.
    voxels = torch.bincount(values, minlength=max(plan.class_values) + 1)
    classes = zip(plan.class_names[1:], plan.class_values[1:], strict=True)
    return {name: int(voxels[value]) * labels.grid.voxel_ml for name, value in classes}


def flag_volumes(volumes_ml: Mapping[str, float], plan: Plan) -> list[str]:
    """Return a sentence for each volume that lies outside its class's prior."""
    return [
        f"'{name}' has {volumes_ml[name]:.4g} mL, {'below' if volumes_ml[name] < least else 'above'} "
        f"its prior of {least:g} to {most:g} mL."
        for name, (least, most) in plan.volume_priors.items()
        if not least <= volumes_ml[name] <= most
    ]
