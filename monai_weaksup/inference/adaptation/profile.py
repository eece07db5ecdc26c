"""Measuring, at the end of training, the few numbers that adaptation compares new scans to."""

from __future__ import annotations

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor, nn

from monai_weaksup.data.plausible import ANY_SIZE, few_cases_allowance, plausible_range, rounded
from monai_weaksup.inference.adaptation.scan import Labels, Scan
from monai_weaksup.inference.adaptation.settings import PROFILE, SEARCH
from monai_weaksup.inference.adaptation.views import Ensemble
from monai_weaksup.ops import soft_moments
from monai_weaksup.plan.measured import SourceProfile

FEWEST_SCANS = 3
"""The mean and the spread of fewer scans would give each one's value away."""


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
    found = (volume_ml > PROFILE.false_find * volume_ml.max(0)).T
    volumes = np.array([_range(volume_ml[cases, k], scale=1) for k, cases in enumerate(found)])
    volumes[~found.all(1), 0] = 0
    return SourceProfile(
        volume_ml=rounded(volumes),
        axes_mm=rounded([_range(axes_mm[cases, k], scale=1 / 2) for k, cases in enumerate(found)]),
        stability=rounded(
            [
                np.median(stability[cases, k]) if cases.sum() >= FEWEST_SCANS else SEARCH.usual_stability
                for k, cases in enumerate(found)
            ]
        ),
        quantiles=rounded(quantiles.mean(0)),
    )


def _describe(scan: Scan, network: nn.Module) -> tuple[Tensor, ...] | None:
    labels = Labels.of(scan.logits(network))
    if not labels.foreground.any():
        return None
    stability = Ensemble.of(scan.crop(scan.region_around(labels.foreground)), network).stability
    masks = (item[None, None] == k for item in labels.indices for k in range(1, labels.classes))
    axes_mm = torch.cat([soft_moments(mask, spacing=scan.spacing).principal_spread[0] for mask in masks])
    return labels.voxels * scan.voxel_ml, axes_mm, stability, scan.quantiles


def _range(sizes: np.ndarray, scale: float) -> np.ndarray:
    """Return a log-normal range over the first axis, as a last axis of two. Few sizes give a wider one."""
    if len(sizes) < FEWEST_SCANS:
        return np.broadcast_to(ANY_SIZE, (*sizes.shape[1:], 2))
    deviations = PROFILE.deviations * few_cases_allowance(len(sizes))
    least_factor = math.exp(deviations * scale * PROFILE.least_deviation)
    return plausible_range(sizes, deviations, least_factor=least_factor)
