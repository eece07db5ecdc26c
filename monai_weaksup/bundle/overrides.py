"""Finding out what a train config has built, since the bundle CLI may override any of its ids."""

from __future__ import annotations

import json
import traceback
from typing import Any

from monai.bundle import ReferenceResolver
from pydantic import ValidationError
from torch import nn

from monai_weaksup.data.dataset.choices import PlanChoices
from monai_weaksup.data.dataset.parsing import load_yaml
from monai_weaksup.data.planning.network import with_network
from monai_weaksup.engines import ObjectiveTrainer
from monai_weaksup.engines.ranks import unwrapped
from monai_weaksup.errors import InputError
from monai_weaksup.plan import Plan

_CONFIG_KEYS = ("_requires_", "_desc_", "_disabled_", "_mode_")  # MONAI's own, and no arguments.


def read_architecture(entry: object) -> dict[str, Any] | None:
    """Return the config of the network that `entry` names as a dataset file's `network` does, if any.

    Raises:
        InputError: MONAI has no such network or argument.
    """
    if entry is None:
        return None
    if not isinstance(entry, str | dict):  # MONAI has built it from a `_target_`.
        raise InputError("The `architecture` takes a `name`, and no `_target_`. That is for `network_def`.")
    try:
        return PlanChoices(network=load_yaml(json.dumps(entry))).network
    except ValidationError as error:
        raise InputError(f"The `architecture` is wrong: {error.errors()[0]['ctx']['error']}") from error


def adopt_network(plan: Plan, network: nn.Module) -> Plan:
    """Return the plan with a true description of `network`, which the running config built as `network_def`.

    Raises:
        InputError: The bundle could not build the same network again.
    """
    component = _resolved_config("network_def")
    component = component if isinstance(component, dict) else {}
    config = {key: value for key, value in component.items() if key not in _CONFIG_KEYS}
    if not isinstance(config.get("_target_"), str):  # It is the plan's own network, perhaps with changes.
        config = {**plan.network.arguments, **config, "_target_": plan.network.name}
    plan = with_network(plan, config)
    require_storable(network, plan)
    return plan


def require_storable(network: nn.Module, plan: Plan) -> None:
    """Raise `InputError` unless `network` is the one that `plan` builds, but for its weights."""
    if not plan.describes(network) or plan.network.count_classes(network) != len(plan.classes):
        raise InputError(
            f"This {type(network).__name__} is not the network that the bundle would predict with. Use "
            "`architecture`, or make `network_def` a component with a `_target_` and plain arguments, with "
            f"in_channels {len(plan.preprocessing.channels)} and out_channels {len(plan.classes)}."
        )


def require_planned(trainer: ObjectiveTrainer, plan: Plan) -> None:
    """Raise `InputError` unless a trainer has the network and the methods that its bundle will name."""
    require_storable(unwrapped(trainer.network), plan)
    if plan.schedule.methods and not trainer.methods:
        raise InputError(
            f"The plan names {', '.join(plan.schedule.methods)}, but the trainer has no `methods`. To train "
            "without them, turn them off under 'methods' in the dataset file."
        )


def describe_recipe(trainer: ObjectiveTrainer) -> str:
    """Return a text that changes with a trainer's objective, methods, optimiser and length."""
    objective = _settings(trainer.loss_function)
    return repr((objective, trainer.methods, trainer.optimizer, trainer.state.max_epochs))


def _settings(value: object) -> object:
    """Spell out what the `repr` of a module leaves out."""
    if not isinstance(value, nn.Module):
        return value
    parts = vars(value) | dict(value.named_children())
    return type(value), {name: _settings(part) for name, part in parts.items() if not name.startswith("_")}


def _resolved_config(config_id: str) -> Any:
    """Return an id's entry in the config that is being evaluated, with its references filled in.

    MONAI hands an expression the objects that it built, but not their arguments. Its resolver has them,
    and is one of our callers.
    """
    for frame, _ in traceback.walk_stack(None):
        if isinstance(resolver := frame.f_locals.get("self"), ReferenceResolver):
            return resolver.items[config_id].get_config()
    return None
