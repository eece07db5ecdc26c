"""The rules that turn a data set and the hardware at hand into a plan."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace

import numpy as np
import torch

from monai_weaksup.data.dataset.choices import AXIS_NAMES, PlanChoices
from monai_weaksup.data.dataset.load import DatasetSpec
from monai_weaksup.data.planning.settings import PLANNING
from monai_weaksup.data.planning.statistics import THICK_FIRST, DatasetStatistics, measure_dataset
from monai_weaksup.data.planning.transfer import inherit_plan
from monai_weaksup.data.planning.unannotated import usable_cases
from monai_weaksup.data.plausible import rounded
from monai_weaksup.errors import InputError
from monai_weaksup.ops.devices import fastest_precision
from monai_weaksup.plan import LabelSpace, NetworkSpec, Plan, Preprocessing, TrainingSchedule
from monai_weaksup.plan.network import stem_unet_spec, unet_spec
from monai_weaksup.plan.preprocessing import thick_axis
from monai_weaksup.plan.schedule import SELF_TRAINING

DEFAULT_MINUTES = 10


@dataclass(frozen=True)
class Capacity:
    """How much network the hardware and the time allow.

    Attributes:
        patch_voxels: The most voxels in a patch.
        scan_voxels: The most voxels in a typical scan, beyond which it is resampled if its structures allow.
        filters: The channels at each level, for as many levels as the U-Net may have.
        has_stem: Whether a large scan gets a `StemUNet`, and with it a larger patch.
    """

    patch_voxels: float
    scan_voxels: float
    filters: tuple[int, ...]
    has_stem: bool = False

    @classmethod
    def of_cpu(cls, core_minutes: float = 20) -> Capacity:
        """Size the network so that it gets enough steps: a short run does better with a small one."""
        patch_voxels = float(np.clip(3_000 * core_minutes, 50_000, 500_000))
        filters = (8, 32, 48, 64, 64) if core_minutes < 7 else (16, 32, 48, 64, 96)
        if core_minutes >= 400:
            filters = (32, 64, 128, 256, 256)
        return cls(patch_voxels, 40 * patch_voxels, filters, has_stem=True)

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
    """Derive the spacing, normalisation, patch and network from the data, where its file leaves them open.

    Args:
        dataset: The data set.
        device: Where training will run.
        steps: Optimiser steps.
        seed: Seeds the weights and the sampling.
        capacity: How large the network may be. None takes the device's.
        source: The plan of a model to fine-tune.
        teacher: The plan of a model to learn from.

    Raises:
        InputError: No case is annotated, a file is unusable, or one of those models or a choice in the
            dataset file does not suit the data.
    """
    device = torch.device(device)
    capacity = capacity or Capacity.of(device)
    facts, choices = measure_dataset(dataset), dataset.choices
    if choices.network or np.prod(facts.extent_mm / facts.spacing) <= PLANNING.voxels_without_stem:
        capacity = replace(capacity, has_stem=False)
    axes, spacing = _choose_grid(facts, capacity, choices)
    shape = np.maximum(facts.extent_mm[[facts.axes.index(axis) for axis in axes]] / spacing, 1)
    patch_voxels = _patch_voxels(shape, spacing, capacity)
    if choices.patch:
        patch = np.array(choices.patch.along(axes))
    else:
        patch = _choose_patch(shape, spacing, patch_voxels)
    network = _choose_network(patch, spacing, capacity, len(dataset.classes))
    # Another network rounds the patch to its own sizes.
    patch = np.rint(patch).astype(int) if choices.network else np.array(network.round_size(patch, np.rint))
    methods = dataset.methods.names(usable_cases(dataset), has_teacher=teacher is not None)
    patches = int(np.clip(2 * patch_voxels // patch.prod(), 2, 8))
    plan = Plan(
        classes=LabelSpace(dataset.classes.names, dataset.classes.values),
        preprocessing=Preprocessing(
            channels=facts.channels,
            channel_endings=list(dataset.channels) or None,
            axes=axes,
            spacing=rounded(spacing, digits=5),
        ),
        network=network,
        schedule=TrainingSchedule(
            patch_size=patch.tolist(),
            batch_size=patches // 2 if SELF_TRAINING.intersection(methods) else patches,
            steps=steps,
            seed=seed,
            precision=fastest_precision(device),
            methods=methods,
        ),
        volume_priors=dataset.volume_priors,
    )
    plan = inherit_plan(plan, source=source, teacher=teacher, network=choices.network)
    if teacher is None:  # A teacher sees the same patches, so they must be prepared as it knows them.
        plan = _prepared_as_chosen(plan, choices)
    _warn_of_unmet(choices, plan)
    return plan


def _prepared_as_chosen(plan: Plan, choices: PlanChoices) -> Plan:
    if choices.spacing:
        plan = plan.with_preprocessing(spacing=choices.spacing.along(plan.preprocessing.axes))
    if choices.window:
        channels = plan.preprocessing.channels
        if not any(channel.window for channel in channels):
            raise InputError("'window' is for CT, but no channel seems to be one. Is 'modality: ct' missing?")
        channels = [replace(each, window=choices.window) if each.window else each for each in channels]
        plan = plan.with_preprocessing(channels=channels)
    return plan


def _warn_of_unmet(choices: PlanChoices, plan: Plan) -> None:
    if _prepared_as_chosen(plan, choices) != plan:
        warnings.warn("Scans are prepared as for the teacher, not by 'spacing' and 'window'.", stacklevel=3)
    axes, patch = plan.preprocessing.axes, list(plan.schedule.patch_size)
    if choices.patch and choices.patch.along(axes) != patch:
        sides = ", ".join(f"{AXIS_NAMES[axis]}: {side}" for axis, side in zip(axes, patch, strict=True))
        warnings.warn(f"'patch' becomes {{{sides}}}, to fit the network.", stacklevel=3)


def _choose_grid(
    facts: DatasetStatistics, capacity: Capacity, choices: PlanChoices
) -> tuple[str, np.ndarray]:
    """Return the axes, with any thick slices first, and the spacing along them."""
    if not choices.spacing:
        return facts.axes, _choose_spacing(facts, capacity)
    spacing = choices.spacing.along(facts.axes)
    if min(spacing) * PLANNING.most_refinement < facts.spacing.min():
        raise InputError(f"'spacing' is in mm, and the scans have no voxels under {facts.spacing.min():.3g}.")
    thick = thick_axis(spacing)
    if thick and thick_axis(facts.spacing) == 0:
        raise InputError(
            f"'spacing' is coarsest along {AXIS_NAMES[facts.axes[thick]]}, but the scans' thick slices are "
            f"stacked along {AXIS_NAMES[facts.axes[0]]}."
        )
    axes = facts.axes if thick is None else THICK_FIRST[facts.axes[thick]]
    return axes, np.array(choices.spacing.along(axes))


def _choose_spacing(facts: DatasetStatistics, capacity: Capacity) -> np.ndarray:
    """Keep the median spacing, unless scans are too large and their structures can bear coarser voxels."""
    spacing = facts.spacing
    while True:
        shape, coarser = np.maximum(facts.extent_mm / spacing, 1), 1.1 * spacing.min()
        most_voxels = capacity.scan_voxels
        if capacity.has_stem and coarser * PLANNING.voxels_into_thinnest <= facts.thinnest_mm:
            most_voxels = PLANNING.patches_per_scan * _patch_voxels(shape, spacing, capacity)
        if shape.prod() <= most_voxels or coarser * PLANNING.voxels_across_smallest > facts.smallest_mm:
            return spacing
        spacing = np.maximum(spacing, coarser)


def _stem_stride(shape: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Return the stride of the first pooling that a U-Net for this shape would have."""
    _, strides = _choose_levels(shape, spacing, most_levels=3)
    return np.array(strides[1])


def _patch_voxels(shape: np.ndarray, spacing: np.ndarray, capacity: Capacity) -> float:
    """Return the size of a patch. Behind a stem the U-Net gets half as many voxels, to pay for the rest."""
    if capacity.has_stem:
        return capacity.patch_voxels * float(_stem_stride(shape, spacing).prod()) / 2
    return capacity.patch_voxels


def _choose_network(patch: np.ndarray, spacing: np.ndarray, capacity: Capacity, classes: int) -> NetworkSpec:
    if not capacity.has_stem:
        kernel_sizes, strides = _choose_levels(patch, spacing, len(capacity.filters))
        return unet_spec(kernel_sizes, strides, list(capacity.filters[: len(strides)]))
    stem = _stem_stride(patch, spacing)
    kernel_sizes, strides = _choose_levels(patch / stem, spacing * stem, len(capacity.filters))
    return stem_unet_spec(
        stem.tolist(), kernel_sizes, strides, list(capacity.filters[: len(strides)]), classes
    )


def _choose_patch(shape: np.ndarray, spacing: np.ndarray, voxels: float) -> np.ndarray:
    """Shrink the typical scan towards a cube in mm, until it has at most `voxels`."""
    patch = shape.copy()
    while patch.prod() > voxels * 1.001:
        patch[np.argmax(np.where(patch > 1, patch * spacing, 0))] *= 0.99
    return patch


def _choose_levels(
    patch: np.ndarray, spacing: np.ndarray, most_levels: int
) -> tuple[list[list[int]], list[list[int]]]:
    """Return kernels and strides that leave a coarse axis alone until the others are as coarse."""
    kernel_sizes, strides = [], [[1, 1, 1]]
    while True:
        # An axis too short to pool must not hold the others back.
        long = patch >= 2 * PLANNING.smallest_feature_map
        fine = (spacing < 2 * (spacing[long].min() if long.any() else spacing.max())) & (patch > 1)
        kernel_sizes.append(np.where(fine, 3, 1).tolist())
        pooled = fine & long
        if len(strides) >= 3 and (len(strides) == most_levels or pooled.sum() < 2):  # DynUNet needs three.
            return kernel_sizes, strides
        strides.append(np.where(pooled, 2, 1).tolist())
        patch, spacing = patch / strides[-1], spacing * strides[-1]
