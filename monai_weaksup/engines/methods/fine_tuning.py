"""Starting from a trained network."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from monai_weaksup.engines.methods.base import TrainingMethod
from monai_weaksup.engines.ranks import unwrapped

_HEAD = "output_block."


class FineTuning(TrainingMethod):
    """Give the trainer's `DynUNet` the weights of another, and lower the learning rate to keep their worth.

    Args:
        source: A network with the same layers, whose classes may differ.
        channels: For each class, its channel in `source`. None leaves a new class its random weights.
        rate: The factor on the learning rate.
    """

    def __init__(self, source: nn.Module, channels: Sequence[int | None], *, rate: float = 0.3) -> None:
        super().__init__()
        self._weights, self.channels, self.rate = source.state_dict(), list(channels), rate

    @torch.no_grad()
    def attach(self, trainer: Any) -> None:
        for name, weights in unwrapped(trainer.network).state_dict().items():
            if not name.startswith(_HEAD):
                weights.copy_(self._weights[name])
                continue
            for channel, theirs in enumerate(self.channels):
                if theirs is not None:
                    weights[channel] = self._weights[name][theirs]
        for group in trainer.optimizer.param_groups:
            group["lr"] *= self.rate
