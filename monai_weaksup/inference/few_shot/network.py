"""A frozen network whose features are compared with prototypes."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BACKGROUND_PROTOTYPES = 24
"""The background is many tissues, so it has many prototypes. Every other class has one."""

CENTROIDS = 16
"""The cluster means per class that stand in for the annotated voxels, which a bundle must not hold."""


class PrototypeNetwork(nn.Module):
    """Classify each voxel by a Gaussian mixture on the features of every level of a network.

        z = f A + b,      logit_k = log sum_{m in k} pi_m exp(-|z - c_m|^2 / 2) + |z|^2 / 2

    `f` joins the outputs of all blocks, interpolated to the voxel. `A` and `b` whiten it, and keep the
    directions in which the prototypes `c` differ. `fit_support` fills the buffers.

    Args:
        backbone: The frozen network. Its own classes play no part.
        classes: The number of new classes, with the background.
        feature_layers: Those of the backbone's `NetworkSpec`.

    Attributes:
        projection: `A`, `(F, E)`.
        offset: `b`, `(E,)`.
        prototypes: `c`, `(M, E)`: the background's, and then one per class.
        log_shares: `log pi`, `(M,)`.
        centroids: Means of `z / |z|` over clusters of each class's annotated voxels, `(K, CENTROIDS, E)`.
        centroid_shares: The share of all annotated voxels in each of those, `(K, CENTROIDS)`.
        volume_ml: The usual range of each foreground class's volume, `(K - 1, 2)`.
    """

    projection: Tensor
    offset: Tensor
    prototypes: Tensor
    log_shares: Tensor
    centroids: Tensor
    centroid_shares: Tensor
    volume_ml: Tensor

    def __init__(
        self, backbone: nn.Module, classes: int, feature_layers: Sequence[Sequence[tuple[str, int]]]
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.levels = [[name for name, _ in level] for level in feature_layers]
        self.widths = [sum(width for _, width in level) for level in feature_layers]
        count = BACKGROUND_PROTOTYPES + classes - 1
        length = min(count, sum(self.widths))
        shapes = {
            "projection": (sum(self.widths), length),
            "offset": (length,),
            "prototypes": (count, length),
            "log_shares": (count,),
            "centroids": (classes, CENTROIDS, length),
            "centroid_shares": (classes, CENTROIDS),
            "volume_ml": (classes - 1, 2),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, images: Tensor) -> Tensor:
        """Return logits `(B, K, X, Y, Z)` for images `(B, C, X, Y, Z)` of a size that the backbone takes."""
        return self.classify(self.embed(self.feature_maps(images))).movedim(-1, 1)

    def feature_maps(self, images: Tensor) -> list[Tensor]:
        """Return the encoder's and the decoder's features at each level, the finest first."""
        layers = [[self.backbone.get_submodule(name) for name in level] for level in self.levels]
        outputs: dict[nn.Module, Tensor] = {}
        with ExitStack() as hooks:
            for layer in chain(*layers):
                hooks.enter_context(
                    layer.register_forward_hook(lambda key, _, out: outputs.update({key: out}))
                )
            self.backbone(images)
        maps = [torch.cat([outputs[layer] for layer in level], 1) for level in layers]
        if maps[0].shape[2:] != images.shape[2:]:  # Some networks begin with a stride.
            maps[0] = F.interpolate(maps[0], images.shape[2:], mode="trilinear")
        return maps

    def embed(self, maps: list[Tensor]) -> Tensor:
        """Return `z`, `(B, X, Y, Z, E)`. Each level is projected before it is enlarged, to spare `f`."""
        parts = self.projection.split(self.widths)
        total = maps[0].float().permute(0, 2, 3, 4, 1) @ parts[0] + self.offset
        for level in range(1, len(maps)):
            coarse = (maps[level].float().permute(0, 2, 3, 4, 1) @ parts[level]).permute(0, 4, 1, 2, 3)
            total += F.interpolate(coarse, maps[0].shape[2:], mode="trilinear").permute(0, 2, 3, 4, 1)
        return total

    def classify(self, embedded: Tensor) -> Tensor:
        """Return the mixture's logits `(..., K)` for `z`, `(..., E)`."""
        scores = F.linear(embedded, self.prototypes, self.log_shares - self.prototypes.square().sum(1) / 2)
        background, foreground = scores.tensor_split([BACKGROUND_PROTOTYPES], -1)
        return torch.cat([background.logsumexp(-1, keepdim=True), foreground], -1)
