"""Starting from a trained network."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import torch
from torch import nn

from monai_weaksup.engines.methods.base import TrainingMethod
from monai_weaksup.engines.ranks import unwrapped


class FineTuning(TrainingMethod):
    """Give the trainer's network the weights of another, and lower the learning rate to keep their worth.

    Args:
        source: A network with the same layers, whose classes may differ.
        channels: For each class, its channel in `source`. None leaves a new class its random weights.
        head: The tensors that have an entry per class, and along which axes.
        rate: The factor on the learning rate.
    """

    def __init__(
        self,
        source: nn.Module,
        channels: Sequence[int | None],
        head: Mapping[str, Sequence[int]],
        *,
        rate: float = 0.3,
    ) -> None:
        super().__init__()
        self._weights, self.channels, self.head, self.rate = source.state_dict(), list(channels), head, rate

    @torch.no_grad()
    def attach(self, trainer: Any) -> None:
        shared = [(ours, theirs) for ours, theirs in enumerate(self.channels) if theirs is not None]
        for name, weights in unwrapped(trainer.network).state_dict().items():
            axes = self.head.get(name, ())
            for pairs in product(shared, repeat=len(axes)):  # Outside the head, that copies it all at once.
                target, source = weights, self._weights[name]
                for axis, (ours, theirs) in zip(axes, pairs, strict=True):
                    target, source = target.narrow(axis, ours, 1), source.narrow(axis, theirs, 1)
                target.copy_(source)
        for group in trainer.optimizer.param_groups:
            group["lr"] *= self.rate
