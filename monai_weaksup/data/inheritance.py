"""The plan of a run that builds on a trained model."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from monai_weaksup.data.class_names import name_key
from monai_weaksup.data.method_choice import SELF_TRAINING
from monai_weaksup.data.plan import Plan
from monai_weaksup.errors import InputError

_NEAR_SPACING = 1.5  # Within this factor, the source's voxels suit the new scans too.
_FEWEST_FILTERS = 8


def inherit_plan(plan: Plan, *, source: Plan | None = None, teacher: Plan | None = None) -> Plan:
    """Fit a data set's own plan to a model to fine-tune, to a model to learn from, or to both.

    The network is the source's, or else the teacher's at half the width. Scans are prepared as for the
    teacher, which sees the same patches. Without one they are prepared as for the source, as far as that
    suits them.

    Raises:
        InputError: A model takes other image channels, or the teacher has another modality or lacks a class.
    """
    for role, other in (("model to start from", source), ("teacher", teacher)):
        if other and other.channels != plan.channels:
            raise InputError(
                f"The {role} takes {other.channels} image channels, but the scans have {plan.channels}."
            )
    if (model := teacher or source) is None:
        return plan
    new = [name for name, row in zip(plan.class_names, channels_in(model, plan), strict=True) if row is None]
    is_alike = (model.ct_window is None) == (plan.ct_window is None)
    if teacher and new:
        raise InputError(f"The teacher has no class '{new[0]}'. It has {', '.join(teacher.class_names)}.")
    if teacher and not is_alike:
        raise InputError("Of the teacher's scans and these, only one kind is CT. Is 'modality' set right?")
    if is_alike and not new:
        plan = replace(plan, ct_window=model.ct_window)
    plan = _on_grid_of(model, plan, always=teacher is not None)
    shape = source or model
    divisor = np.lcm(shape.divisor, model.divisor)
    # Batch norm needs more than one voxel at the lowest level.
    patch = np.maximum(np.rint(np.divide(plan.patch_size, divisor)), [1, 1, 2]) * divisor
    return replace(
        plan,
        patch_size=patch.astype(int).tolist(),
        kernel_sizes=shape.kernel_sizes,
        strides=shape.strides,
        filters=source.filters if source else [max(width // 2, _FEWEST_FILTERS) for width in model.filters],
        methods=["fine_tuning"] * bool(source) + list(plan.methods),
    )


def require_fitted(plan: Plan, *, source: Plan | None = None, teacher: Plan | None = None) -> None:
    """Raise `InputError` unless a stored plan was fitted to these models, or to ones like them."""
    if source and "fine_tuning" not in plan.methods:
        raise InputError("This bundle's network was not planned for fine-tuning. Use `weaksup train --from`.")
    if teacher and SELF_TRAINING.isdisjoint(plan.methods):
        raise InputError("This bundle was not planned to have a teacher. Use `weaksup train --teacher`.")
    fitted = inherit_plan(plan, source=source, teacher=teacher)
    for model, option, keys in (
        (source, "--from", ("kernel_sizes", "strides", "filters")),
        (teacher, "--teacher", ("axes", "spacing", "ct_window", "patch_size")),
    ):
        for key in keys if model else ():
            if not np.array_equal(own := getattr(plan, key), needed := getattr(fitted, key)):
                raise InputError(
                    f"This bundle was planned for another model: its {key} is {own}, but this one needs "
                    f"{needed}. Use `weaksup train {option}`."
                )


def channels_in(other: Plan, plan: Plan) -> list[int | None]:
    """Return, for each of a plan's classes, the channel of that name in another plan, if it has one."""
    channels = {name_key(name): channel for channel, name in enumerate(other.class_names)}
    return [channels.get(name_key(name)) for name in plan.class_names]


def _on_grid_of(model: Plan, plan: Plan, *, always: bool) -> Plan:
    """Take a model's spacing if it is near the plan's or `always`, and its axes where slices allow."""
    # Thick slices come first in both, whichever way they were cut.
    axes = plan.axes if plan.thick_slices and model.thick_slices else model.axes
    order = [plan.axes.index(axis) for axis in axes]
    spacing, patch = np.take(plan.spacing, order), np.take(plan.patch_size, order)
    if always or np.abs(np.log(spacing / model.spacing)).max() < np.log(_NEAR_SPACING):
        # As many coarser voxels would reach beyond the scans.
        spacing, patch = np.array(model.spacing), np.ceil(patch * np.minimum(spacing / model.spacing, 1))
    elif plan.thick_slices:
        return plan
    return replace(plan, axes=axes, spacing=spacing.tolist(), patch_size=patch.astype(int).tolist())
