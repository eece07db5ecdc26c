"""The parts of a bundle's inference config that it takes to segment a scan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from monai.transforms import Compose
from torch import nn

from monai_weaksup.bundle.files import check_format
from monai_weaksup.bundle.migration import migrate
from monai_weaksup.errors import InputError
from monai_weaksup.inference import AdaptiveInferer
from monai_weaksup.io import read_json
from monai_weaksup.plan import Plan

Step = Callable[[dict[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Parts:
    """What runs between a scan's path and its label map.

    The transforms are listed singly, since `Compose` would bury an `InputError` in its own.

    Attributes:
        plan: The bundle's plan. For someone else's bundle it gives only the classes and channels.
        before: Turns a path under `image` into the network's input.
        inferer: Runs the network.
        network: The network, still without its weights.
        after: Turns the logits under `pred` into a label map on the scan's grid, and writes nothing.
    """

    plan: Plan
    before: Sequence[Step]
    inferer: AdaptiveInferer
    network: nn.Module
    after: Sequence[Step]


def read_parts(root: Path, device: torch.device, probabilities: bool) -> Parts:
    """Return the parts of one of our bundles.

    Raises:
        InputError: The bundle is damaged, or of an unknown format.
    """
    check_format(root)
    path, config = root / "configs" / "inference.json", ConfigParser()
    try:
        config.read_config(migrate(read_json(path)))
        config.update({"bundle_root": root, "device": device, "probabilities": probabilities})
        ids = ("plan", "preprocessing", "inferer", "network", "postprocessing")
        plan, before, inferer, network, after = map(config.get_parsed_content, ids)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is missing or damaged.") from error
    return Parts(plan, before.transforms, adaptive(inferer), network, steps_without("SaveImage", after))


def adaptive(inferer: Any, *, sigmoid: bool = False) -> AdaptiveInferer:
    """Return `inferer` if it can adapt, and else one that can and that does not yet."""
    return (
        inferer if isinstance(inferer, AdaptiveInferer) else AdaptiveInferer(inferer, None, sigmoid=sigmoid)
    )


def steps_without(name: str, transforms: Any) -> list[Step]:
    """List the transforms, apart from those with `name` in theirs. MONAI Deploy goes by the same rule."""
    return [step for step in Compose([transforms]).flatten().transforms if name not in type(step).__name__]
