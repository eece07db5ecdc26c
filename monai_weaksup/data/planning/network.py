"""Finding out what a network of the user's choice needs, by trying it."""

from __future__ import annotations

import inspect
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import groupby
from pkgutil import resolve_name
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from monai_weaksup.errors import InputError
from monai_weaksup.plan import NetworkSpec, Plan
from monai_weaksup.plan.network import unet_spec

_TRIAL_SIZES = ((32, 32, 64), (64, 64, 128), (96, 96, 96))  # For ever larger strides.
_CONVOLUTION = nn.Conv3d | nn.ConvTranspose3d


class _Call(NamedTuple):
    """A layer that has run, and the shapes of its first input and of its output."""

    name: str
    layer: Any
    taken: torch.Size
    returned: torch.Size


def with_network(plan: Plan, config: Mapping[str, Any]) -> Plan:
    """Return the plan with another network, and with the nearest patch that this takes.

    Args:
        plan: Gives the channels, the classes and the patch.
        config: A MONAI config of plain values, whose `_target_` is a class of `monai.networks.nets` or a
            dotted path. The plan decides `spatial_dims`, `in_channels` and `out_channels`. An `img_size`
            becomes the patch, and by default it is the other way round.

    Raises:
        InputError: The network cannot be built, or it does not turn a volume into a volume of logits.
    """
    arguments = {key: value for key, value in config.items() if key not in ("in_channels", "out_channels")}
    target = arguments.pop("_target_")
    name = target if "." in target else f"monai.networks.nets.{target}"
    try:
        arguments = as_stored(arguments)
        is_same = name == plan.network.name and arguments == as_stored(plan.network.arguments)
        if is_same and _is_unet(plan.network):
            return plan
        with torch.random.fork_rng(devices=()), torch.no_grad():
            network = _probe(name, arguments, len(plan.preprocessing.channels), len(plan.classes))
        wanted = np.broadcast_to(arguments.get("img_size", plan.schedule.patch_size), 3)
    except Exception as error:  # A network checks its arguments as it likes, or not at all.
        raise InputError(f"The network {target} cannot be used: {str(error).rstrip('.')}.") from error
    patch = network.round_size(wanted, np.rint)
    if "img_size" in network.arguments:
        network = replace(network, arguments={**network.arguments, "img_size": patch}, input_size=patch)
    return replace(plan, network=network).with_schedule(patch_size=patch)


def as_stored(value: Any) -> Any:
    """Return a value as it comes back from a bundle's config: with lists in place of tuples."""
    return json.loads(json.dumps(value))


def _is_unet(network: NetworkSpec) -> bool:
    """Tell whether `unet_spec` describes a network. Of any other, only a trial run can vouch for the rest."""
    example = unet_spec()
    if network.name != example.name or network.arguments.keys() != example.arguments.keys():
        return False
    kernels, strides, filters = (network.arguments[key] for key in ("kernel_size", "strides", "filters"))
    try:
        return as_stored(asdict(network)) == as_stored(asdict(unet_spec(kernels, strides, filters)))
    except (TypeError, ValueError, IndexError):  # `DynUNet` also takes them in other shapes.
        return False


def _probe(name: str, arguments: dict[str, Any], channels: int, classes: int) -> NetworkSpec:
    """Describe a network by what its layers return, at the first of a few sizes that it takes."""
    network_class = resolve_name(name)
    parameters = inspect.signature(network_class).parameters
    if not {"in_channels", "out_channels"} <= parameters.keys():
        raise TypeError("it has no arguments `in_channels` and `out_channels`")
    for size in _TRIAL_SIZES:
        filled = {"spatial_dims": 3, "img_size": size}
        arguments = arguments | {key: value for key, value in filled.items() if key in parameters}
        build = partial(network_class, in_channels=channels, **arguments)
        network = build(out_channels=classes)
        try:
            calls = _trial(network, torch.randn(1, channels, *size), classes)
            break
        except (RuntimeError, ValueError):
            if size == _TRIAL_SIZES[-1]:
                raise
    convolutions = [call for call in calls if isinstance(call.layer, _CONVOLUTION)]
    grids = {shape[2:] for call in convolutions for shape in (call.taken, call.returned)}
    grids = {grid for grid in grids if not np.mod(size, grid).any()}  # Others are padded for a moment.
    head = dict(_class_axes(network, build(out_channels=classes + 1)))
    return NetworkSpec(
        name=name,
        arguments=arguments,
        divisor=np.lcm.reduce([np.floor_divide(size, grid) for grid in grids]).tolist(),
        width=math.ceil(max(call.returned.numel() for call in calls) / math.prod(size)),
        kernel_depth=max(call.layer.kernel_size[0] * size[0] // call.returned[2] for call in convolutions),
        head=head,
        feature_layers=_feature_layers([call for call in calls if call.returned[2:] in grids], list(head)),
        normalises_by_input=any(isinstance(call.layer, nn.InstanceNorm3d | nn.GroupNorm) for call in calls),
    )


def _trial(network: nn.Module, images: Tensor, classes: int) -> list[_Call]:
    """Run a network as training would, and return its layers in the order in which they finish."""
    calls: list[_Call] = []

    def note(name: str, layer: nn.Module, inputs: tuple, output: object) -> None:
        if inputs and isinstance(inputs[0], Tensor) and isinstance(output, Tensor):
            calls.append(_Call(name, layer, inputs[0].shape, output.shape))

    for name, layer in network.named_modules():
        layer.register_forward_hook(partial(note, name))
    logits = network(images)
    if not isinstance(logits, Tensor):
        raise TypeError("it returns several outputs, as deep supervision does, and training needs one")
    if logits.shape != (1, classes, *images.shape[2:]):
        raise TypeError(f"it returns the shape {tuple(logits.shape)}, and not one logit per class and voxel")
    return calls


def _class_axes(network: nn.Module, with_one_more: nn.Module) -> Iterator[tuple[str, list[int]]]:
    """Yield the tensors that grow with the number of classes, and along which axes."""
    grown = with_one_more.state_dict()
    for name, tensor in network.state_dict().items():
        if axes := np.flatnonzero(np.not_equal(tensor.shape, grown[name].shape)).tolist():
            yield name, axes


def _feature_layers(calls: Sequence[_Call], head: Sequence[str]) -> list[list[tuple[str, int]]]:
    """Return the blocks with which the network leaves each resolution, for the first and the last time."""

    def is_block(call: _Call) -> bool:
        leaves = [layer for layer in call.layer.modules() if not list(layer.children())]
        has_head = call.name == "" or any(name.startswith(f"{call.name}.") for name in head)
        return len(leaves) > 1 and any(isinstance(leaf, _CONVOLUTION) for leaf in leaves) and not has_head

    levels: dict[torch.Size, list[tuple[str, int]]] = {}
    for grid, run in groupby(filter(is_block, calls), lambda call: call.returned[2:]):
        *_, last = run
        levels[grid] = [*levels.get(grid, [])[:1], (last.name, last.returned[1])]
    return [levels[grid] for grid in sorted(levels, key=math.prod, reverse=True)]
