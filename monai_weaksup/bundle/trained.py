"""Writing the bundle that a training results in."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn

from monai_weaksup.bundle.card import provenance, with_model_card
from monai_weaksup.bundle.files import (
    INFERENCE_CONFIGS,
    METADATA,
    README,
    TEMPLATE,
    TRAIN_CONFIG,
    WEIGHTS,
    copy_files,
    copy_template,
    save_weights,
    shared_files,
    update_config,
    write_config,
    write_plan,
)
from monai_weaksup.bundle.overrides import require_storable
from monai_weaksup.data import TrainingBatches
from monai_weaksup.data.annotations.components import single_structures
from monai_weaksup.data.planning.ranges import measure_ranges
from monai_weaksup.inference import VolumeInferer
from monai_weaksup.inference.adaptation.profile import FEWEST_SCANS, measure_profile
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.io import Grid, atomic_path, read_json
from monai_weaksup.plan.measured import Measured, SourceProfile

_MOST_SCANS = 12
_LEAST_VOXELS = 3_000_000  # Passed through the network, in about a second on two cores.
_SHARE_OF_TRAINING = 0.015  # Of its voxels. Without a backward pass that is about 0.6% of its time.
_PATCHES_PER_SCAN = 4  # About what the views of a scan come to.


def save_trained(root: Path | str, network: nn.Module, batches: TrainingBatches) -> None:
    """Store a network's weights in a bundle, with the plan, what training showed, and a model card.

    A bundle that had no weights also gets the template's files that it lacks, such as the licence.

    Raises:
        InputError: The network is not the one that the plan of `batches` describes.
    """
    root = Path(root)
    require_storable(network, batches.plan)
    measured = Measured(
        single_structures=single_structures(batches.store),
        profile=_measure_profile(network, batches),
        ranges=measure_ranges(batches.store),
    )
    plan = replace(batches.plan, measured=measured, corrections=())
    record = provenance(batches, next(network.parameters()).device.type)
    with TemporaryDirectory() as scratch:
        staged = Path(scratch)
        if not (root / WEIGHTS).exists():
            copy_template(TEMPLATE.name, staged)
        copy_files(root, staged, only=set(shared_files(root)) - {WEIGHTS})
        metadata = read_json(staged / METADATA) | {"weaksup_provenance": record}
        metadata.pop("weaksup_adaptations", None)  # Those were of the weights before.
        write_config(staged / METADATA, metadata)
        readme = (staged / README).read_text("utf-8") if (staged / README).exists() else ""
        with atomic_path(staged / README) as temporary:
            temporary.write_text(with_model_card(readme, plan, record), "utf-8")
        write_plan(staged, plan)
        # The plan now holds any override of the network.
        for config in {INFERENCE_CONFIGS[0], TRAIN_CONFIG}.intersection(shared_files(staged)):
            update_config(staged / config, network_def=read_json(TEMPLATE / config)["network_def"])
        save_weights(network, staged)
        copy_files(staged, root)


def _measure_profile(network: nn.Module, batches: TrainingBatches) -> SourceProfile | None:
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
