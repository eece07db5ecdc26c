"""Choosing the training scans that a model's profile is measured on."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from monai_weaksup.data import TrainingBatches
from monai_weaksup.inference import VolumeInferer
from monai_weaksup.inference.adaptation.profile import FEWEST_SCANS, measure_profile
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.io import Grid
from monai_weaksup.plan.measured import SourceProfile

_MOST_SCANS = 12
_LEAST_VOXELS = 3_000_000  # Passed through the network, in about a second on two cores.
_SHARE_OF_TRAINING = 0.015  # Of its voxels. Without a backward pass that is about 0.6% of its time.
_PATCHES_PER_SCAN = 4  # About what the views of a scan come to.


def profile_training(network: nn.Module, batches: TrainingBatches) -> SourceProfile | None:
    """Measure the profile on as many cases as the run's length warrants, without looking at the clock."""
    plan, device = batches.plan, next(network.parameters()).device
    trained_voxels = plan.schedule.steps * plan.schedule.batch_size * math.prod(plan.schedule.patch_size)

    def scans() -> Iterator[Scan]:
        voxels_left = max(_LEAST_VOXELS, _SHARE_OF_TRAINING * trained_voxels)
        for done, index in enumerate(np.random.default_rng(0).permutation(len(batches.store))[:_MOST_SCANS]):
            case = batches.store[int(index)]
            image, spacing = case.image, Grid(case.annotation.shape, case.affine).spacing.tolist()
            voxels_left -= image[0].size + _PATCHES_PER_SCAN * math.prod(plan.schedule.patch_size)
            if voxels_left < 0 and done >= FEWEST_SCANS:
                return
            yield Scan(torch.tensor(image, device=device)[None], spacing, VolumeInferer(plan))

    was_training = network.training
    profile = measure_profile(scans(), network.eval())
    network.train(was_training)
    return profile
