"""Reading a frozen network's features off a scan of any size."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from monai.data.utils import dense_patch_slices
from monai.transforms import SpatialPad
from torch import Tensor
from torch.nn import functional as F

from monai_weaksup.inference.few_shot.network import PrototypeNetwork
from monai_weaksup.inference.inferer import VolumeInferer
from monai_weaksup.ops.devices import autocast, channels_last
from monai_weaksup.ops.precision import without_autocast
from monai_weaksup.plan import Plan

Head = Callable[[Tensor], Tensor]
"""Turns embedded features `(..., E)` into logits `(..., K)`."""

_WINDOW_FEATURES = 2**25  # Half the usual, since the embedding is wider than the first layer.


@dataclass(frozen=True)
class Features:
    """One scan's features, computed a window at a time whenever they are asked for.

    Attributes:
        network: The network.
        plan: Gives the sizes that it accepts.
        image: The prepared scan, `(1, C, X, Y, Z)`, on the network's device.
    """

    network: PrototypeNetwork
    plan: Plan
    image: Tensor

    def logits(self, head: Head) -> Tensor:
        """Return what `head` makes of every voxel, `(1, K, X, Y, Z)`."""

        def predict(window: Tensor) -> Tensor:
            maps = self.network.feature_maps(window)
            with without_autocast(window.device):  # Logits are differences of large sums.
                logits = head(self.network.embed(maps))
            return (logits - logits.amax(-1, keepdim=True)).movedim(-1, 1)  # Half precision holds these.

        return self._inferer(self.image, predict)

    @torch.no_grad()
    def at(self, points: Tensor) -> Tensor:
        """Return `f`, `(N, F)` on the CPU, at `(N, 3)` voxel indices in the scan, which need not be whole."""
        window = self._inferer.window_for(self.image.shape[2:])
        image = SpatialPad(window)(self.image[0]).as_subclass(Tensor)[None]  # As the inferer pads it.
        points = points + (torch.tensor(image.shape[2:]) - torch.tensor(self.image.shape[2:])) // 2
        boxes = dense_patch_slices(image.shape[2:], window, window)
        centres = torch.tensor([[(side.start + side.stop - 1) / 2 for side in box] for box in boxes]).float()
        owners = torch.cdist(points.float(), centres).argmin(1)
        features = torch.empty(len(points), len(self.network.projection))
        for index in owners.unique().tolist():
            with autocast(image.device):
                maps = self.network.feature_maps(channels_last(image[(..., *boxes[index])]))
            places = 2 * (points[owners == index] - centres[index]) / torch.tensor(window)
            grid = places.flip(1)[None, None, None].to(image)
            levels = [
                F.grid_sample(m.float(), grid, padding_mode="border", align_corners=False) for m in maps
            ]
            features[owners == index] = torch.cat(levels, 1)[0, :, 0, 0].T.cpu()
        return features

    @property
    def _inferer(self) -> VolumeInferer:
        return VolumeInferer(self.plan, _WINDOW_FEATURES)
