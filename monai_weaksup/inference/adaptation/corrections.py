"""Changes to a scan or to its prediction that need no gradient."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from monai.networks.layers import GaussianFilter
from torch import Tensor

from monai_weaksup.inference.adaptation.scan import Pose, Scan
from monai_weaksup.inference.adaptation.settings import SEARCH

TURNS = {"turn left": 1, "turn right": -1, "turn about": 2}
GAMMAS = {"brightening": 0.5, "darkening": 1.8}

CORRECTIONS = {
    "reversal": "reversing the slices",
    "turn left": "turning the slices by 90 degrees",
    "turn right": "turning the slices by -90 degrees",
    "turn about": "turning the slices by 180 degrees",
    "contrast": "matching the training scans' contrast",
    "brightening": "brightening the middle intensities",
    "darkening": "darkening the middle intensities",
    "noise": "smoothing noise",
    "views": "averaging over views",
    "lame": "smoothing the labels along the image",
}
"""The name and the description of each correction."""


def correct_input(scan: Scan, corrections: Sequence[str], quantiles: Tensor | None) -> Scan:
    """Apply those of `corrections` that change the network's input. `quantiles` are the training scans'."""
    image = scan.image
    if "contrast" in corrections and quantiles is not None:
        image = match_contrast(image, scan.quantiles, quantiles)
    for name in GAMMAS.keys() & set(corrections):
        image = match_contrast(image, scan.quantiles, _bend(scan.quantiles, GAMMAS[name]))
    if "noise" in corrections:
        image = _smooth(image, scan.spacing)
    turns = sum(TURNS.get(name, 0) for name in corrections) if scan.can_turn else 0
    pose = Pose() if scan.thick_axis is None else Pose(scan.thick_axis, "reversal" in corrections, turns)
    return replace(scan, image=image, pose=pose)


def match_contrast(image: Tensor, own: Tensor, wanted: Tensor) -> Tensor:
    """Move each channel's `own` quantiles to the `wanted` ones, by a curve with slope 1 beyond them."""
    shifts = [
        np.interp(channel.float().cpu().numpy(), start.numpy(), (end - start).numpy())
        for channel, start, end in zip(image[0], own, wanted, strict=True)
    ]
    return image + torch.from_numpy(np.stack(shifts)).to(image)


def _bend(quantiles: Tensor, gamma: float) -> Tensor:
    """Apply a gamma curve to `(C, Q)` quantiles, and restore their mean and deviation."""
    bent = (quantiles - quantiles[:, :1]) ** gamma
    standard = ((bent - bent.mean(1, keepdim=True)) / bent.std(1, keepdim=True)).nan_to_num(0)
    return standard * quantiles.std(1, keepdim=True) + quantiles.mean(1, keepdim=True)


def _smooth(image: Tensor, spacing: Sequence[float]) -> Tensor:
    sigma = [SEARCH.smoothing * min(spacing) / size for size in spacing]
    blur = GaussianFilter(3, sigma, truncated=3, approx="sampled").to(image.device)
    return blur(image) / blur(torch.ones_like(image[:, :1]))
