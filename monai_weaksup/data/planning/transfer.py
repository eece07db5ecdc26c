"""The plan of a run that builds on a trained model."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from monai_weaksup.data.class_names import name_key
from monai_weaksup.errors import InputError
from monai_weaksup.plan import Channel, Plan
from monai_weaksup.plan.network import unet_spec
from monai_weaksup.plan.schedule import SELF_TRAINING

_NEAR_SPACING = 1.5  # Within this factor, the source's voxels suit the new scans too.
_FEWEST_FILTERS = 8
_NUMBER = re.compile(r"(channel)?\d+")


def inherit_plan(plan: Plan, *, source: Plan | None = None, teacher: Plan | None = None) -> Plan:
    """Fit a data set's own plan to a model to fine-tune, to a model to learn from, or to both.

    The network is the source's, or else the teacher's at half the width. Scans are prepared as for the
    teacher, which sees the same patches. Without one they are prepared as for the source, as far as that
    suits them. Image channels are matched by name.

    Raises:
        InputError: A model takes other image channels, or the teacher has another modality or lacks a class.
    """
    if (model := teacher or source) is None:
        return plan
    role = "teacher" if teacher else "model to start from"
    order = match_channels(model, plan.preprocessing.channels, role)
    if (
        source
        and teacher
        and match_channels(source, plan.preprocessing.channels, "model to start from") != order
    ):
        raise InputError(
            f"The teacher takes the channels {', '.join(teacher.preprocessing.channel_names)}, but the "
            f"model to start from takes {', '.join(source.preprocessing.channel_names)}. "
            "Both see the same patches, so leave one of them out."
        )
    plan = plan.with_preprocessing(channel_order=order)
    new = [
        name for name, row in zip(plan.classes.names, channels_in(model, plan), strict=True) if row is None
    ]
    pairs = zip(model.preprocessing.network_channels, plan.preprocessing.network_channels, strict=True)
    is_alike = all((theirs.window is None) == (ours.window is None) for theirs, ours in pairs)
    if teacher and new:
        raise InputError(f"The teacher has no class '{new[0]}'. It has {', '.join(teacher.classes.names)}.")
    if teacher and not is_alike:
        raise InputError("Of the teacher's scans and these, only one kind is CT. Is 'modality' set right?")
    if not new:
        plan = with_windows_of(model, plan)
    plan = _on_grid_of(model, plan, always=teacher is not None)
    shape = source or model
    divisor = np.lcm(shape.network.divisor, model.network.divisor)
    # Batch norm needs more than one voxel at the lowest level.
    patch = np.maximum(np.rint(np.divide(plan.schedule.patch_size, divisor)), [1, 1, 2]) * divisor
    network, methods = shape.network, list(plan.schedule.methods)
    if source:
        methods.insert(0, "fine_tuning")
    else:
        filters = [max(width // 2, _FEWEST_FILTERS) for width in network.arguments["filters"]]
        network = unet_spec(network.arguments["kernel_size"], network.arguments["strides"], filters)
    return replace(plan, network=network).with_schedule(
        patch_size=patch.astype(int).tolist(), methods=methods
    )


def require_fitted(plan: Plan, *, source: Plan | None = None, teacher: Plan | None = None) -> None:
    """Raise `InputError` unless a stored plan was fitted to these models, or to ones like them."""
    if source and "fine_tuning" not in plan.schedule.methods:
        raise InputError("This bundle's network was not planned for fine-tuning. Use `weaksup train --from`.")
    if teacher and SELF_TRAINING.isdisjoint(plan.schedule.methods):
        raise InputError("This bundle was not planned to have a teacher. Use `weaksup train --teacher`.")
    fitted = inherit_plan(plan, source=source, teacher=teacher)
    for model, option, keys in (
        (source, "--from", ("network.arguments", "preprocessing.channel_order")),
        (
            teacher,
            "--teacher",
            (
                *(f"preprocessing.{key}" for key in ("axes", "spacing", "channels", "channel_order")),
                "schedule.patch_size",
            ),
        ),
    ):
        for key in keys if model else ():
            if not np.array_equal(own := attrgetter(key)(plan), needed := attrgetter(key)(fitted)):
                raise InputError(
                    f"This bundle was planned for another model: its {key} is {own}, but this one needs "
                    f"{needed}. Use `weaksup train {option}`."
                )


def match_channels(model: Plan, scales: Sequence[Channel], role: str) -> list[int]:
    """Return the scans' image channel for each that a model's network takes.

    Channels of the same name are paired, and the rest in their order. Names that differ get a warning, since
    the network can learn other channels. A teacher cannot.

    Args:
        model: The model's plan.
        scales: The scans' channels.
        role: What messages call the model, such as `"teacher"`.

    Raises:
        InputError: The number of channels differs, or the teacher's have other names.
    """
    if len(model.preprocessing.channels) != len(scales):
        raise InputError(
            f"The {role} takes {len(model.preprocessing.channels)} image channels, "
            f"but the scans have {len(scales)}."
        )
    names = [scale.name for scale in scales]
    ours, theirs = (
        [_channel_key(name) for name in side] for side in (names, model.preprocessing.channel_names)
    )
    if len(set(ours)) < len(ours) or len(set(theirs)) < len(theirs):  # They differ only in their spelling.
        ours, theirs = names, model.preprocessing.channel_names
    if set(ours) != set(theirs):
        if _are_numbers(ours) or _are_numbers(theirs):  # Only their place in a scan can be compared.
            return list(model.preprocessing.channel_order)
        mismatch = (
            f"The {role} takes the channels {', '.join(model.preprocessing.channel_names)}, but the "
            f"scans have {', '.join(names)}."
        )
        if role == "teacher":
            raise InputError(f"{mismatch} If they are the same, give them the teacher's names.")
        warnings.warn(f"{mismatch} Those with other names are paired in this order.", stacklevel=2)
    unmatched = (index for index, key in enumerate(ours) if key not in theirs)
    return [ours.index(key) if key in ours else next(unmatched) for key in theirs]


def with_windows_of(model: Plan, plan: Plan) -> Plan:
    """Give each of a plan's windowed channels the window that a model has for it, if it has one."""
    scales = list(plan.preprocessing.channels)
    for index, theirs in zip(
        plan.preprocessing.channel_order, model.preprocessing.network_channels, strict=True
    ):
        if scales[index].window and theirs.window:
            scales[index] = replace(scales[index], window=theirs.window)
    return plan.with_preprocessing(channels=scales)


def channels_in(other: Plan, plan: Plan) -> list[int | None]:
    """Return, for each of a plan's classes, the channel of that name in another plan, if it has one."""
    channels = {name_key(name): channel for channel, name in enumerate(other.classes.names)}
    return [channels.get(name_key(name)) for name in plan.classes.names]


def _channel_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _are_numbers(keys: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, keys))


def _on_grid_of(model: Plan, plan: Plan, *, always: bool) -> Plan:
    """Take a model's spacing if it is near the plan's or `always`, and its axes where slices allow."""
    # Thick slices come first in both, whichever way they were cut.
    axes = (
        plan.preprocessing.axes
        if plan.preprocessing.thick_slices and model.preprocessing.thick_slices
        else model.preprocessing.axes
    )
    order = [plan.preprocessing.axes.index(axis) for axis in axes]
    spacing, patch = np.take(plan.preprocessing.spacing, order), np.take(plan.schedule.patch_size, order)
    if always or np.abs(np.log(spacing / model.preprocessing.spacing)).max() < np.log(_NEAR_SPACING):
        # As many coarser voxels would reach beyond the scans.
        spacing, patch = (
            np.array(model.preprocessing.spacing),
            np.ceil(patch * np.minimum(spacing / model.preprocessing.spacing, 1)),
        )
    elif plan.preprocessing.thick_slices:
        return plan
    return plan.with_preprocessing(axes=axes, spacing=spacing.tolist()).with_schedule(
        patch_size=patch.astype(int).tolist()
    )
