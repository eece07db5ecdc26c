"""Changing a copy of any network: the statistics of its normalisation layers, and their parameters."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.search import Search, Variant
from monai_weaksup.losses import Context, Objective

Step = Callable[[int, Scan, nn.Module, int], Context]
"""Runs the network, given a scan's index, that scan, the network and the number of the step."""

_Norm = _NormBase | nn.GroupNorm | nn.LayerNorm
_SAMPLE_SIZE = 2**14  # Voxels per channel, which estimate a mean and a variance to about 1%.


@torch.no_grad()
def with_statistics(search: Search, variant: Variant, share: float) -> Variant:
    """Return a variant whose stored statistics have moved by `share` towards those of the scans."""
    network = copy.deepcopy(variant.network)
    with measuring_statistics(network, share):
        for scan in search.scans(variant):
            scan.logits(network)
    return replace(variant, network=network, changes=(*variant.changes, "updating normalisation statistics"))


def descend(
    search: Search,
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
        search: Is offered the result of each round.
        objective: What to minimise.
        name: What the record calls the steps.
        rate: Adam's learning rate.
        rounds: The most rounds.
        steps: The steps in a round, each on one scan. A site's round has at least one for each of its scans.
        run: Makes the context of a step.
    """
    start, steps = search.best.variant, max(steps, len(search.regions))
    network, guards = copy.deepcopy(start.network), search.guards()
    if not search.keep_structure:
        add_affine(network)
    groups = [{"params": parameter, "lr": rate * scale} for parameter, scale in free_parameters(network)]
    optimizer = torch.optim.Adam(groups)
    scans = itertools.cycle(enumerate(search.scans(start)))
    for done, (index, scan) in zip(range(1, rounds * steps + 1), scans, strict=False):
        with torch.enable_grad():
            loss, _ = objective(run(index, scan, network, done))
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if done % steps == 0:
            changes = (*start.changes, f"taking {done} steps of {name}")
            variant = replace(start, network=copy.deepcopy(network), changes=changes)
            if not search.offer(search.assess(variant), guards):
                return


def add_affine(network: nn.Module) -> None:
    """Give each normalisation layer that lacks them a scale of 1 and a shift of 0, which change nothing."""
    like = next(network.parameters())
    for layer in _norms(network):
        if isinstance(layer, nn.LayerNorm):
            shape = layer.normalized_shape
        else:
            shape = (layer.num_channels if isinstance(layer, nn.GroupNorm) else layer.num_features,)
        if layer.weight is None:
            layer.weight = nn.Parameter(like.new_ones(shape))
        if layer.bias is None:
            layer.bias = nn.Parameter(like.new_zeros(shape))


def free_parameters(network: nn.Module) -> list[tuple[Tensor, float]]:
    """Freeze all but the scales and shifts of the normalisation layers, and return those.

    A network that has none gets its kernels freed instead. Each parameter comes with the size of a change
    that matters, by which its learning rate is to be multiplied.
    """
    for parameter in network.parameters():  # TorchScript modules lack the method that does this.
        parameter.requires_grad_(False)
    free = [(p, 1.0) for layer in _norms(network) for p in layer.parameters(recurse=False)]
    free = free or [(p, float(p.square().mean().sqrt())) for p in network.parameters() if p.ndim > 1]
    return [(parameter.requires_grad_(), scale) for parameter, scale in free]


def stored_statistics(network: nn.Module) -> list[_NormBase]:
    """Return the layers that normalise by statistics of the training data, as batch norm does."""
    return [m for m in network.modules() if isinstance(m, _NormBase) and m.running_mean is not None]


@contextmanager
def measuring_statistics(network: nn.Module, share: float) -> Iterator[None]:
    """Move the stored statistics towards those of all that the network sees within the block.

    A layer is updated just before it runs, so that later layers measure what they will really be given.

    Args:
        network: A network in evaluation mode.
        share: 0 keeps the stored means and variances, and 1 replaces them.
    """
    with ExitStack() as hooks:
        for layer in stored_statistics(network):
            hooks.enter_context(layer.register_forward_pre_hook(_Tally(layer, share)))
        yield


class _Tally:
    """A hook that keeps the first two moments of a layer's inputs, and mixes them into its statistics."""

    def __init__(self, layer: _NormBase, share: float) -> None:
        assert layer.running_mean is not None
        assert layer.running_var is not None
        self.mean, self.variance, self.share = layer.running_mean, layer.running_var, share
        self.stored = self.mean.clone(), self.variance.clone()
        self.sums, self.calls = self.mean.new_zeros(2, len(self.mean)), 0

    def __call__(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].detach().movedim(1, -1).reshape(-1, len(self.mean))
        if len(rows) > _SAMPLE_SIZE:  # A regular stride could fall in step with the rows of the image.
            drawn = torch.randint(len(rows), (_SAMPLE_SIZE,), generator=torch.Generator().manual_seed(0))
            rows = rows.index_select(0, drawn.to(rows.device))
        centred = rows.to(self.mean.dtype) - self.stored[0]
        self.sums += torch.stack([centred.mean(0), centred.square().mean(0)])
        self.calls += 1
        offset, square = self.sums / self.calls
        self.mean.copy_(self.stored[0] + self.share * offset)
        self.variance.copy_(self.stored[1].lerp((square - offset**2).clamp(min=0), self.share))


def _norms(network: nn.Module) -> list[_Norm]:
    return [layer for layer in network.modules() if isinstance(layer, _Norm)]
