"""The plan of a run that builds on a trained model."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from monai_weaksup.data.class_names import name_key
from monai_weaksup.data.planning.network import as_stored, with_network
from monai_weaksup.data.planning.settings import PLANNING
from monai_weaksup.errors import InputError
from monai_weaksup.plan import Channel, Plan, Preprocessing
from monai_weaksup.plan.schedule import SELF_TRAINING

_NUMBER = re.compile(r"(channel)?\d+")


def inherit_plan(
    plan: Plan,
    *,
    source: Plan | None = None,
    teacher: Plan | None = None,
    network: Mapping[str, Any] | None = None,
) -> Plan:
    """Fit a data set's own plan to a model to fine-tune, to a model to learn from, and to a chosen network.

    The network is the source's, or else the one whose config is given, or else the teacher's with half its
    `filters`. Scans are prepared as for the teacher, which sees the same patches. Without one they are
    prepared as for the source, as far as that suits them. Image channels are matched by name.

    Raises:
        InputError: A model takes other image channels, the teacher has another modality or lacks a class, or
            the networks do not go together.
    """
    plan = _prepared_as_for(plan, source, teacher)
    if source:
        own = {"_target_": source.network.short_name, **as_stored(source.network.arguments)}
        if network and own | dict(network) != own:
            raise InputError(f"'network' is not the {own['_target_']} of the model to start from. Remove it.")
        plan = replace(plan, network=source.network)
        plan = plan.with_schedule(methods=["fine_tuning", *plan.schedule.methods])
    elif network:
        plan = with_network(plan, network)
    elif teacher:
        plan = replace(plan, network=teacher.network)
        if filters := teacher.network.arguments.get("filters"):
            halved = [max(width // 2, PLANNING.fewest_filters) for width in filters]
            config = {"_target_": teacher.network.name, **teacher.network.arguments, "filters": halved}
            plan = with_network(plan, config)
    patch = plan.schedule.patch_size
    if teacher:  # It sees the same patches.
        both = replace(
            teacher.network, divisor=np.lcm(teacher.network.divisor, plan.network.divisor).tolist()
        )
        patch = both.round_size(patch, np.rint)
    patch = plan.network.round_size(patch, np.rint)
    if teacher and teacher.network.round_size(patch) != patch:
        raise InputError(f"The teacher cannot take the patch {patch} of the network. Set another 'patch'.")
    return plan.with_schedule(patch_size=patch)


def require_fitted(plan: Plan, *, source: Plan | None = None, teacher: Plan | None = None) -> None:
    """Raise `InputError` unless a stored plan was fitted to these models, or to ones like them."""
    if source and "fine_tuning" not in plan.schedule.methods:
        raise InputError("This bundle's network was not planned for fine-tuning. Use `weaksup train --from`.")
    if teacher and SELF_TRAINING.isdisjoint(plan.schedule.methods):
        raise InputError("This bundle was not planned to have a teacher. Use `weaksup train --teacher`.")
    fitted = _prepared_as_for(plan, source, teacher).preprocessing
    if source:
        own, needed = ({"network": each.network.name, **each.network.arguments} for each in (plan, source))
        own["channel_order"], needed["channel_order"] = plan.preprocessing.channel_order, fitted.channel_order
        _require_same(own, needed, "--from")
    if teacher:
        own, needed = asdict(plan.preprocessing), asdict(fitted)
        own["patch"] = plan.schedule.patch_size
        needed["patch"] = teacher.network.round_size(plan.schedule.patch_size)
        _require_same(own, needed, "--teacher")


def _require_same(own: Mapping[str, Any], needed: Mapping[str, Any], option: str) -> None:
    for key, value in needed.items():
        if as_stored(own.get(key)) != as_stored(value):
            raise InputError(
                f"This bundle was planned for another model: its {key} is {own.get(key)}, but this one needs "
                f"{value}. Use `weaksup train {option}`."
            )


def _prepared_as_for(plan: Plan, source: Plan | None, teacher: Plan | None) -> Plan:
    """Take the order of channels, the windows and the grid from the teacher, or else from the source."""
    if (model := teacher or source) is None:
        return plan
    channels = plan.preprocessing.channels
    order = match_channels(model, channels, "teacher" if teacher else "model to start from")
    if source and teacher and match_channels(source, channels, "model to start from") != order:
        raise InputError(
            f"The teacher takes the channels {', '.join(teacher.preprocessing.channel_names)}, but the "
            f"model to start from takes {', '.join(source.preprocessing.channel_names)}. "
            "Both see the same patches, so leave one of them out."
        )
    plan = plan.with_preprocessing(channel_order=order)
    shared = zip(plan.classes.names, channels_in(model, plan), strict=True)
    new = [name for name, channel in shared if channel is None]
    if teacher and new:
        raise InputError(f"The teacher has no class '{new[0]}'. It has {', '.join(teacher.classes.names)}.")
    pairs = zip(model.preprocessing.network_channels, plan.preprocessing.network_channels, strict=True)
    if teacher and any((theirs.window is None) != (ours.window is None) for theirs, ours in pairs):
        raise InputError("Of the teacher's scans and these, only one kind is CT. Is 'modality' set right?")
    if not new:
        plan = with_windows_of(model, plan)
    return _on_grid_of(model.preprocessing, plan, always=teacher is not None)


def match_channels(model: Plan, channels: Sequence[Channel], role: str) -> list[int]:
    """Return the scans' image channel for each that a model's network takes.

    Channels of the same name are paired, and the rest in their order. Names that differ get a warning, since
    the network can learn other channels. A teacher cannot.

    Args:
        model: The model's plan.
        channels: The scans' channels.
        role: What messages call the model, such as `"teacher"`.

    Raises:
        InputError: The number of channels differs, or the teacher's have other names.
    """
    names, taken = [channel.name for channel in channels], model.preprocessing.channel_names
    if len(taken) != len(names):
        raise InputError(f"The {role} takes {len(taken)} image channels, but the scans have {len(names)}.")
    ours, theirs = list(map(_channel_key, names)), list(map(_channel_key, taken))
    if len(set(ours)) < len(ours) or len(set(theirs)) < len(theirs):  # They differ only in their spelling.
        ours, theirs = names, taken
    if set(ours) != set(theirs):
        if _are_numbers(ours) or _are_numbers(theirs):  # Only their place in a scan can be compared.
            return list(model.preprocessing.channel_order)
        mismatch = f"The {role} takes the channels {', '.join(taken)}, but the scans have {', '.join(names)}."
        if role == "teacher":
            raise InputError(f"{mismatch} If they are the same, give them the teacher's names.")
        warnings.warn(f"{mismatch} Those with other names are paired in this order.", stacklevel=2)
    unmatched = (index for index, key in enumerate(ours) if key not in theirs)
    return [ours.index(key) if key in ours else next(unmatched) for key in theirs]


def with_windows_of(model: Plan, plan: Plan) -> Plan:
    """Give each of a plan's windowed channels the window that a model has for it, if it has one."""
    channels = list(plan.preprocessing.channels)
    for index, theirs in zip(
        plan.preprocessing.channel_order, model.preprocessing.network_channels, strict=True
    ):
        if channels[index].window and theirs.window:
            channels[index] = replace(channels[index], window=theirs.window)
    return plan.with_preprocessing(channels=channels)


def channels_in(other: Plan, plan: Plan) -> list[int | None]:
    """Return, for each of a plan's classes, the channel of that name in another plan, if it has one."""
    channels = {name_key(name): channel for channel, name in enumerate(other.classes.names)}
    return [channels.get(name_key(name)) for name in plan.classes.names]


def _channel_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _are_numbers(keys: Sequence[str]) -> bool:
    return all(map(_NUMBER.fullmatch, keys))


def _on_grid_of(theirs: Preprocessing, plan: Plan, *, always: bool) -> Plan:
    """Take a model's spacing if it is near the plan's or `always`, and its axes where slices allow."""
    ours = plan.preprocessing
    # Thick slices come first in both, whichever way they were cut.
    axes = ours.axes if ours.thick_slices and theirs.thick_slices else theirs.axes
    order = [ours.axes.index(axis) for axis in axes]
    spacing, patch = np.take(ours.spacing, order), np.take(plan.schedule.patch_size, order)
    ratio = spacing / theirs.spacing
    if always or np.abs(np.log(ratio)).max() < np.log(PLANNING.near_spacing):
        spacing = np.array(theirs.spacing)
        patch = np.ceil(patch * np.minimum(ratio, 1))  # As many coarser voxels would reach beyond the scans.
    elif ours.thick_slices:
        return plan
    plan = plan.with_preprocessing(axes=axes, spacing=spacing.tolist())
    return plan.with_schedule(patch_size=patch.astype(int).tolist())
