"""Changes to a scan or to its prediction that need no gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from monai.networks.layers import GaussianFilter
from torch import Tensor

from monai_weaksup.inference.adaptation.scan import Scan

CORRECTIONS = {
    "contrast": "matching the training scans' contrast",
    "noise": "smoothing noise",
    "views": "averaging over views",
    "lame": "smoothing the labels along the image",
}
"""The name and the description of each correction, in the order in which they are applied."""

_SMOOTHING = 0.6  # The Gaussian's deviation, in voxels of the finest axis.


def correct_input(scan: Scan, corrections: Sequence[str], quantiles: Tensor | None) -> Scan:
    """Apply those of `corrections` that change the network's input. `quantiles` are the training scans'."""
    image = scan.image
    if "contrast" in corrections and quantiles is not None:
        image = match_contrast(image, scan.quantiles, quantiles)
    if "noise" in corrections:
        image = _smooth(image, scan.spacing)
    return replace(scan, image=image)


def match_contrast(image: Tensor, own: Tensor, wanted: Tensor) -> Tensor:
    """Move each channel's `own` quantiles to the `wanted` ones, by a curve with slope 1 beyond them."""
    shifts = [
        np.interp(channel.float().cpu().numpy(), start.numpy(), (end - start).numpy())
        for channel, start, end in zip(image[0], own, wanted, strict=True)
    ]
    return image + torch.from_numpy(np.stack(shifts)).to(image)


def _smooth(image: Tensor, spacing: Sequence[float]) -> Tensor:
    blur = GaussianFilter(
        3, [_SMOOTHING * min(spacing) / size for size in spacing], truncated=3, approx="sampled"
    )
    blur = blur.to(image.device)
    return blur(image) / blur(torch.ones_like(image[:, :1]))
