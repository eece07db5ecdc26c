"""Which network a model is, and all that the package needs to know about it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """A segmentation network.

    Attributes:
        name: Its class, as a `_target_` of a MONAI config.
        arguments: What that class is called with, apart from the numbers of channels.
        divisor: What the size of its input must be a multiple of, per axis.
        width: Its channels at full resolution, which decide how much memory a voxel takes.
        head: The name of the layer that has a set of weights for each class.
        feature_layers: The names of the layers whose outputs describe a voxel, in the order that they run.
    """

    name: str
    arguments: Mapping[str, Any]
    divisor: Sequence[int]
    width: int
    head: str
    feature_layers: Sequence[str]

    def build(self, in_channels: int, out_channels: int) -> nn.Module:
        """Return the network, with random weights."""
        from monai.bundle import ConfigComponent

        channels = {"in_channels": in_channels, "out_channels": out_channels}
        return ConfigComponent({"_target_": self.name, **self.arguments, **channels}).instantiate()  # type: ignore[return-value]


def unet_spec(
    kernel_sizes: Sequence[Sequence[int]] = ((3, 3, 3),) * 3,
    strides: Sequence[Sequence[int]] = ((1, 1, 1), (2, 2, 2), (2, 2, 2)),
    filters: Sequence[int] = (16, 32, 64),
) -> NetworkSpec:
    """Return the default network, MONAI's `DynUNet`, with these kernels, strides and channels per level."""
    levels = len(strides)
    return NetworkSpec(
        name="monai.networks.nets.DynUNet",
        arguments={
            "spatial_dims": 3,
            "kernel_size": kernel_sizes,
            "strides": strides,
            "upsample_kernel_size": strides[1:],
            "filters": filters,
            "norm_name": "batch",
        },
        divisor=np.prod(strides, axis=0).tolist(),
        width=filters[0],
        head="output_block",
        feature_layers=[
            "input_block",
            *(f"downsamples.{level}" for level in range(levels - 2)),
            "bottleneck",
            *(f"upsamples.{level}" for level in range(levels - 1)),
        ],
    )
