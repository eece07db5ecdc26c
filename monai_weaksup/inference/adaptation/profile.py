"""Measuring, at the end of training, the few numbers that adaptation compares new scans to."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from monai_weaksup.inference.adaptation.expectations import USUAL_STABILITY
from monai_weaksup.inference.adaptation.opinion import Labels, Opinion
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.ops import soft_moments
from monai_weaksup.plan.measured import SourceProfile

FEWEST_SCANS = 3
"""The mean and the spread of fewer scans would give each one's value away."""

_DEVIATIONS = 2.5  # On each side of the mean logarithm.
_LEAST_DEVIATION = 0.1
_FALSE_FIND = 0.02  # Of a class's largest volume: less counts as the class being absent.


@torch.no_grad()
def measure_profile(scans: Iterable[Scan], network: nn.Module) -> SourceProfile | None:
    """Summarise a network's own predictions, so that weak labels serve as well as full masks.

    Only the mean and the spread over the scans are kept, to three digits. There is no profile of fewer
    than three scans with a prediction, and nothing is kept of a class that fewer than three have.
    """
    rows = [row for scan in scans if (row := _describe(scan, network))]
    if len(rows) < FEWEST_SCANS:
        return None
    volume_ml, axes_mm, stability, quantiles = (
        torch.stack(column).cpu().numpy() for column in zip(*rows, strict=True)
    )
    found = (volume_ml > _FALSE_FIND * volume_ml.max(0)).T
    volumes = np.array([_range(volume_ml[cases, k], scale=1) for k, cases in enumerate(found)])
    volumes[~found.all(1), 0] = 0
    return SourceProfile(
        volume_ml=_rounded(volumes),
        axes_mm=_rounded([_range(axes_mm[cases, k], scale=1 / 2) for k, cases in enumerate(found)]),
        stability=_rounded(
            [
                np.median(stability[cases, k]) if cases.sum() >= FEWEST_SCANS else USUAL_STABILITY
                for k, cases in enumerate(found)
            ]
        ),
        quantiles=_rounded(quantiles.mean(0)),
    )


def _describe(scan: Scan, network: nn.Module) -> tuple[Tensor, ...] | None:
    labels = Labels.of(scan.logits(network))
    if not labels.foreground.any():
        return None
    stability = Opinion.of(scan.crop(scan.focus(labels.foreground)), network).stability
    masks = (item[None, None] == k for item in labels.indices for k in range(1, labels.classes))
    axes_mm = torch.cat([soft_moments(mask, spacing=scan.spacing).principal_spread[0] for mask in masks])
    return labels.voxels * scan.voxel_ml, axes_mm, stability, scan.quantiles


def _range(sizes: np.ndarray, scale: float) -> np.ndarray:
    """Return a log-normal range over the first axis, as a last axis of two. Few sizes give a wider one."""
    if len(sizes) < FEWEST_SCANS:
        return np.broadcast_to([0, 1e9], (*sizes.shape[1:], 2))
    logs = np.log(sizes)
    deviation = np.maximum(logs.std(0, ddof=1), scale * _LEAST_DEVIATION) * math.sqrt(1 + 4 / len(sizes))
    return np.exp(logs.mean(0)[..., None] + _DEVIATIONS * deviation[..., None] * [-1, 1])


def _rounded(values: Any) -> Any:
    return np.vectorize(lambda value: float(f"{value:.3g}"))(values).tolist()
