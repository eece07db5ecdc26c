"""Where the targets for unannotated scans come from."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim.swa_utils import get_ema_multi_avg_fn

from monai_weaksup.engines.methods.perturbations import zoom
from monai_weaksup.ops.devices import autocast, channels_last, place_network
from monai_weaksup.plan import Plan


class Teacher(nn.Module):
    """A copy of a network that gets no gradient, and that may follow the student as a moving average.

    Args:
        network: What it starts as.
        plan: The student's.
        memory: The share of its weights that it keeps in a step. 0 makes it the student, and 1 freezes it.
        channels: Its channel for each of the student's classes, if they differ. The rest is background.
        zooms: It averages its predictions over views at these scales.
    """

    def __init__(
        self,
        network: nn.Module,
        plan: Plan,
        *,
        memory: float = 0.99,
        channels: Sequence[int] | None = None,
        zooms: Sequence[float] = (1,),
    ) -> None:
        super().__init__()
        self.network = place_network(copy.deepcopy(network), "cpu").requires_grad_(False).eval()
        self.plan, self.memory, self.channels, self.zooms = plan, memory, channels, zooms

    def extra_repr(self) -> str:
        return f"memory={self.memory}, channels={self.channels}, zooms={self.zooms}"

    def follow(self, student: nn.Module, step: int) -> None:
        """Move the weights, and the statistics of norm layers, towards the student's before a step from 1."""
        if self.memory < 1:
            average = get_ema_multi_avg_fn(min(self.memory, 1 - 1 / step))
            average(_floats(self.network), _floats(student), None)

    def forward(self, images: Tensor) -> Tensor:
        """Return the probabilities of the student's classes for `(B, C, X, Y, Z)`."""
        views = [zoom(self._predict(zoom(images, by, self.plan)), 1 / by, self.plan) for by in self.zooms]
        return views[0] if len(views) == 1 else F.normalize(torch.stack(views).sum(0), p=1)

    def _predict(self, images: Tensor) -> Tensor:
        with autocast(images.device, self.plan.schedule.precision):
            logits = self.network(channels_last(images))
        logits = logits.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        probabilities = self.plan.classes.activate(logits, axis=1)
        if self.channels is None:
            return probabilities
        foreground = torch.stack([probabilities[:, channel] for channel in self.channels[1:]], 1)
        return torch.cat([(1 - foreground.sum(1, keepdim=True)).clamp(min=0), foreground], 1)


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in chain(network.parameters(), network.buffers()) if tensor.is_floating_point()]
