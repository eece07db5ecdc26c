"""The rules that turn a data set and the hardware at hand into a plan."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch

from monai_weaksup.data.dataset.load import DatasetSpec
from monai_weaksup.data.planning.statistics import DatasetStatistics, measure_dataset
from monai_weaksup.data.planning.transfer import inherit_plan
from monai_weaksup.data.planning.unannotated import usable_cases
from monai_weaksup.ops.devices import fastest_precision
from monai_weaksup.plan import LabelSpace, Plan, Preprocessing, TrainingSchedule
from monai_weaksup.plan.network import unet_spec
from monai_weaksup.plan.preprocessing import stored_spacing
from monai_weaksup.plan.schedule import SELF_TRAINING

DEFAULT_MINUTES = 10
_VOXELS_ACROSS_SMALLEST = 12  # Coarser voxels must leave this many along the smallest class's strokes.
_SMALLEST_FEATURE_MAP = 4


@dataclass(frozen=True)
class Capacity:
    """How much network the hardware and the time allow.

    Attributes:
        patch_voxels: The most voxels in a patch.
        scan_voxels: The most voxels in a typical scan, beyond which it is resampled if its structures allow.
        filters: The channels at each level, for as many levels as the U-Net may have.
    """

    patch_voxels: float
    scan_voxels: float
    filters: tuple[int, ...]

    @classmethod
    def of_cpu(cls, core_minutes: float = 20) -> Capacity:
        """Size the network so that it gets enough steps: a short run does better with a small one."""
        patch_voxels = float(np.clip(3_000 * core_minutes, 50_000, 500_000))
        filters = (8, 32, 48, 64, 64) if core_minutes < 7 else (16, 32, 48, 64, 96)
        return cls(
            patch_voxels, 40 * patch_voxels, filters if core_minutes < 400 else (32, 64, 128, 256, 256)
        )

    @classmethod
    def of_gpu(cls, memory_gb: float) -> Capacity:
        """Return a full-sized 3D U-Net, with patches of 128^3 from 10 GB."""
        return cls(128**3 * min(memory_gb / 10, 1), np.inf, (32, 64, 128, 256, 320, 320))

    @classmethod
    def of(cls, device: torch.device, minutes: float | None = None) -> Capacity:
        """Return the capacity of a device. Without `minutes`, a CPU's does not depend on the machine."""
        if device.type == "cuda":
            return cls.of_gpu(torch.cuda.get_device_properties(device).total_memory / 1e9)
        return cls.of_cpu() if minutes is None else cls.of_cpu(minutes * torch.get_num_threads())


def make_plan(
    dataset: DatasetSpec,
    *,
    device: torch.device | str = "cpu",
    steps: int = TrainingSchedule.steps,
    seed: int = 0,
    capacity: Capacity | None = None,
    source: Plan | None = None,
    teacher: Plan | None = None,
) -> Plan:
    """Derive the spacing, normalisation, patch and U-Net from the data.

    Args:
        dataset: The data set.
        device: Where training will run.
        steps: Optimiser steps.
        seed: Seeds the weights and the sampling.
        capacity: How large the network may be. None takes the device's.
        source: The plan of a model to fine-tune.
        teacher: The plan of a model to learn from.

    Raises:
        InputError: No case is annotated, a file is unusable, or one of those models does not suit the data.
    """
    device = torch.device(device)
    capacity = capacity or Capacity.of(device)
    facts = measure_dataset(dataset)
    spacing = _choose_spacing(facts, capacity)
    shape = np.maximum(facts.extent_mm / spacing, 1)
    patch = _choose_patch(shape, spacing, capacity.patch_voxels)
    kernel_sizes, strides = _choose_levels(patch, spacing, len(capacity.filters))
    network = unet_spec(kernel_sizes, strides, list(capacity.filters[: len(strides)]))
    patch = np.array(network.round_size(patch, np.rint))
    methods = dataset.methods.names(usable_cases(dataset), has_teacher=teacher is not None)
    patches = int(np.clip(2 * capacity.patch_voxels // patch.prod(), 2, 8))
    plan = Plan(
        classes=LabelSpace(dataset.classes.names, dataset.classes.values),
        preprocessing=Preprocessing(
            channels=facts.normalisation,
            channel_endings=list(dataset.channels) or None,
            axes=facts.axes,
            spacing=stored_spacing(spacing),
        ),
        network=network,
        schedule=TrainingSchedule(
            patch_size=patch.astype(int).tolist(),
            batch_size=patches // 2 if SELF_TRAINING.intersection(methods) else patches,
            steps=steps,
            seed=seed,
            precision=fastest_precision(device),
            methods=methods,
        ),
        volume_priors=dataset.volume_priors,
    )
    return inherit_plan(plan, source=source, teacher=teacher)


def _choose_spacing(facts: DatasetStatistics, capacity: Capacity) -> np.ndarray:
    """Keep the median spacing, unless scans are too large and their structures can bear coarser voxels."""
    spacing = facts.spacing
    while np.prod(facts.extent_mm / spacing) > capacity.scan_voxels:
        finest = 1.1 * spacing.min()
        if finest * _VOXELS_ACROSS_SMALLEST > facts.smallest_mm:
            break
        spacing = np.maximum(spacing, finest)
    return spacing


def _choose_patch(shape: np.ndarray, spacing: np.ndarray, voxels: float) -> np.ndarray:
    """Shrink the typical scan towards a cube in mm, until it has at most `voxels`."""
    patch = shape.copy()
    while patch.prod() > voxels * 1.001:
        patch[np.argmax(patch * spacing * (patch > 1))] *= 0.99
    return patch


def _choose_levels(
    patch: np.ndarray, spacing: np.ndarray, most_levels: int
) -> tuple[list[list[int]], list[list[int]]]:
    """Return kernels and strides that leave a coarse axis alone until the others are as coarse."""
    kernel_sizes, strides = [], [[1, 1, 1]]
    while True:
        long = patch >= 2 * _SMALLEST_FEATURE_MAP  # An axis too short to pool must not hold the others back.
        fine = (spacing < 2 * (spacing[long].min() if long.any() else spacing.max())) & (patch > 1)
        kernel_sizes.append(np.where(fine, 3, 1).tolist())
        pooled = fine & long
        if len(strides) >= 3 and (len(strides) == most_levels or pooled.sum() < 2):  # DynUNet needs three.
            return kernel_sizes, strides
        strides.append((pooled + 1).tolist())
        patch, spacing = patch / strides[-1], spacing * strides[-1]
