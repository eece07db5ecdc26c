"""Self-supervised tasks that take the first steps of a run, before any annotation is looked at."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_weaksup.data.sampling.augmentation import random_appearance
from monai_weaksup.engines.methods.base import Batch, Scores, TrainingMethod
from monai_weaksup.engines.methods.perturbations import Deformation, box
from monai_weaksup.engines.ranks import unwrapped
from monai_weaksup.losses import Context
from monai_weaksup.ops.transfer import send
from monai_weaksup.plan import Plan

PRETRAINING_SHARE = 0.2
"""The share of the steps that a pre-training task takes."""

_CROPS = 16
_EMBEDDING = 64
_HOLES_ACROSS = 6


class Pretraining(TrainingMethod, ABC):
    """Replace the objective, early in a run, by a loss on the output of one of the network's layers.

    Args:
        layer: That layer's name.
    """

    def __init__(self, layer: str) -> None:
        super().__init__()
        self.layer = layer

    @abstractmethod
    def view(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        """Return what the network gets to see of some patches."""

    @abstractmethod
    def loss(self, features: Tensor, patches: Batch, shown: Tensor) -> Tensor:
        """Score the layer's `features` of what `view` has `shown` of `patches`."""

    def attach(self, trainer: Any) -> None:
        self._listen = unwrapped(trainer.network).get_submodule(self.layer).register_forward_hook

    def prepare(self, batch: Batch) -> Batch:
        if batch["progress"] >= PRETRAINING_SHARE:
            return batch
        features: list[Tensor] = []

        def keep(_layer: nn.Module, _inputs: object, output: Tensor) -> None:
            features.append(output)
            hook.remove()

        hook = self._listen(keep)
        images = batch.get("unannotated", batch)["guide"]
        return batch | {"image": self.view(images, batch["rng"]), "features": features}

    def score(self, context: Context, batch: Batch, rest: Callable[[Context], Scores]) -> Scores:
        if "features" not in batch:
            return rest(context)
        loss = self.loss(batch["features"][0].float(), batch.get("unannotated", batch), batch["image"])
        # Ranks wait for a gradient of every weight, also of those after the layer.
        return loss + context.zero, {"pretraining": loss.detach()}


class SimCLR(Pretraining):
    """Teach the encoder which two of many small crops are views of one place (Chen et al. 2020).

    Args:
        plan: Describes the network.
        temperature: Divides the cosines between views.
    """

    def __init__(self, plan: Plan, *, temperature: float = 0.2) -> None:
        layer, width = plan.network.feature_layers[-1][-1]
        super().__init__(layer)
        self.plan, self.temperature = plan, temperature
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, _EMBEDDING))

    def view(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        shape = np.array(images.shape[2:])
        size = np.array(self.plan.network.round_size(shape // 2, np.floor))
        starts = rng.integers(shape - size + 1, size=(_CROPS, 3))
        crops = [images[index % len(images)][box(start, size)] for index, start in enumerate(starts)]
        views = torch.stack([random_appearance(crop, rng, self.plan) for crop in crops * 2])
        return Deformation(self.plan)(views, None, rng)

    def loss(self, features: Tensor, patches: Batch, shown: Tensor) -> Tensor:
        # The value of MONAI's `ContrastiveLoss`, which makes the host wait for a GPU.
        views = F.normalize(self.head(features.flatten(2).mean(2)))
        cosines = (views @ views.T).fill_diagonal_(-torch.inf)
        partners = torch.arange(len(views), device=views.device).roll(len(views) // 2)
        return F.cross_entropy(cosines / self.temperature, partners)


class Inpainting(Pretraining):
    """Teach the whole network to fill in blocks that were cut out of a patch (Pathak et al. 2016).

    Args:
        plan: Describes the network.
        hidden: The share of the blocks that is cut out.
    """

    def __init__(self, plan: Plan, *, hidden: float = 0.5) -> None:
        layer, width = plan.network.feature_layers[0][-1]
        super().__init__(layer)
        self.hidden, self.head = hidden, nn.Conv3d(width, len(plan.preprocessing.channels), 1)

    def view(self, images: Tensor, rng: np.random.Generator) -> Tensor:
        kept = rng.random((len(images), 1, *[_HOLES_ACROSS] * 3)) >= self.hidden
        return images * F.interpolate(send(kept, images.device, images.dtype), images.shape[2:])

    def loss(self, features: Tensor, patches: Batch, shown: Tensor) -> Tensor:
        holes = (shown == 0) & patches["mask"]
        filled = F.interpolate(self.head(features), shown.shape[2:], mode="trilinear")  # It may be coarser.
        return ((filled - patches["guide"]).abs() * holes).sum() / holes.sum().clamp(min=1)
