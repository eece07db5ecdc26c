"""Changing a copy of the network: its normalisation statistics, and its parameters by gradient steps."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import nn

from monai_weaksup.inference.adaptation.layers import add_affine, free_parameters, measuring_statistics
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.trial import Trial, Variant
from monai_weaksup.losses import Context, Objective

Step = Callable[[int, Scan, nn.Module, int], Context]
"""Runs the network, given a scan's index, that scan, the network and the number of the step."""


@torch.no_grad()
def with_statistics(trial: Trial, variant: Variant, share: float) -> Variant:
    """Return a variant whose stored statistics have moved by `share` towards those of the scans."""
    network = copy.deepcopy(variant.network)
    with measuring_statistics(network, share):
        for scan in trial.scans(variant):
            scan.logits(network)
    return replace(variant, network=network, changes=(*variant.changes, "updating normalisation statistics"))


def descend(
    trial: Trial,
    objective: Objective,
    *,
    name: str,
    rate: float,
    rounds: int,
    steps: int,
    run: Step,
) -> None:
    """Minimise an objective from the best variant on, and stop at the first round that the guard refuses.

    Args:
        trial: Is offered the result of each round.
        objective: What to minimise.
        name: What the record calls the steps.
        rate: Adam's learning rate.
        rounds: The most rounds.
        steps: The steps in a round, each on one scan. A site's round has at least one for each of its scans.
        run: Makes the context of a step.
    """
    start, steps = trial.best.variant, max(steps, len(trial.foci))
    network, guards = copy.deepcopy(start.network), trial.guards()
    if not trial.keep_structure:
        add_affine(network)
    groups = [{"params": parameter, "lr": rate * scale} for parameter, scale in free_parameters(network)]
    optimizer = torch.optim.Adam(groups)
    scans = itertools.cycle(enumerate(trial.scans(start)))
    for done, (index, scan) in zip(range(1, rounds * steps + 1), scans, strict=False):
        with torch.enable_grad():
            loss, _ = objective(run(index, scan, network, done))
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if done % steps == 0:
            changes = (*start.changes, f"taking {done} steps of {name}")
            variant = replace(start, network=copy.deepcopy(network), changes=changes)
            if not trial.offer(trial.assess(variant), guards):
                return
