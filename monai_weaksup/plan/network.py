"""Which network a model is, and all that the package needs to know about it."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """A segmentation network. `unet_spec` describes the default one, and `with_network` any other.

    Attributes:
        name: The dotted path of its class.
        arguments: What that class is called with, apart from `in_channels` and `out_channels`.
        divisor: What the size of its input must be a multiple of, per axis.
        width: The values per input voxel in its largest layer, which decide how much memory it takes.
        kernel_depth: The most input voxels that one kernel spans along the first axis.
        head: The tensors of its `state_dict` that have an entry per class, and along which axes.
        feature_layers: For each resolution, finest first, the name and the channels of the layers whose
            outputs describe a voxel: the encoder's, and then the decoder's.
        input_size: The only size that it takes, if it is tied to one.
        normalises_by_input: Whether it has instance or group norm, whose statistics change with that size.
    """

    name: str
    arguments: Mapping[str, Any]
    divisor: Sequence[int]
    width: int
    kernel_depth: int
    head: Mapping[str, Sequence[int]]
    feature_layers: Sequence[Sequence[tuple[str, int]]]
    input_size: Sequence[int] | None = None
    normalises_by_input: bool = False

    @property
    def short_name(self) -> str:
        """The name of its class."""
        return self.name.rpartition(".")[2]

    @property
    def sees_patches_only(self) -> bool:
        """Whether it must predict in windows of the size that it was trained on."""
        return self.normalises_by_input or self.input_size is not None

    def build(self, in_channels: int, out_channels: int) -> nn.Module:
        """Return the network, with random weights."""
        return resolve_name(self.name)(in_channels=in_channels, out_channels=out_channels, **self.arguments)

    def count_classes(self, network: nn.Module) -> int:
        """Return the `out_channels` that such a network was built with."""
        name, axes = next(iter(self.head.items()))
        return network.state_dict()[name].shape[axes[0]]

    def round_size(self, size: ArrayLike, rounding: Callable[..., np.ndarray] = np.ceil) -> list[int]:
        """Round a size in voxels to one that the network takes, by default upwards."""
        if self.input_size:
            return list(self.input_size)
        exact = np.divide(size, self.divisor)
        coarsest = np.maximum(rounding(exact), 1)
        if coarsest.prod() == 1:  # A norm layer needs more than one voxel.
            coarsest[exact.argmax()] = 2
        return (coarsest * self.divisor).astype(int).tolist()


def unet_spec(
    kernel_sizes: Sequence[Sequence[int]] = ((3, 3, 3),) * 3,
    strides: Sequence[Sequence[int]] = ((1, 1, 1), (2, 2, 2), (2, 2, 2)),
    filters: Sequence[int] = (16, 32, 64),
) -> NetworkSpec:
    """Return the default network, MONAI's `DynUNet`, with these kernels, strides and channels per level."""
    encoder = ["input_block", *(f"downsamples.{index}" for index in range(len(strides) - 2))]
    decoder = [f"upsamples.{index}" for index in reversed(range(len(strides) - 1))]
    levels = [
        [(down, width), (up, width)] for down, up, width in zip(encoder, decoder, filters[:-1], strict=True)
    ]
    scales = np.cumprod(strides, axis=0)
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
        divisor=scales[-1].tolist(),
        width=filters[0],
        kernel_depth=int((scales * kernel_sizes)[:, 0].max()),
        head={"output_block.conv.conv.weight": [0], "output_block.conv.conv.bias": [0]},
        feature_layers=[*levels, [("bottleneck", filters[-1])]],
    )


def stem_unet_spec(
    stem_stride: Sequence[int],
    kernel_sizes: Sequence[Sequence[int]],
    strides: Sequence[Sequence[int]],
    filters: Sequence[int],
    classes: int,
) -> NetworkSpec:
    """Return a `StemUNet`: the same U-Net behind a strided convolution, for this many classes."""
    detail_channels = 8 * math.ceil(classes / 8)  # Fewer than the classes could not tell all of them apart.
    unet = unet_spec(kernel_sizes, strides, filters)
    return NetworkSpec(
        name="monai_weaksup.networks.StemUNet",
        arguments={
            "stem_stride": stem_stride,
            "kernel_size": kernel_sizes,
            "strides": strides,
            "filters": filters,
            "detail_channels": detail_channels,
        },
        divisor=np.multiply(unet.divisor, stem_stride).tolist(),
        width=detail_channels,
        kernel_depth=unet.kernel_depth * stem_stride[0],
        head={"head.weight": [0], "head.bias": [0]},
        feature_layers=[
            [("activation", detail_channels)],
            *([(f"unet.{name}", width) for name, width in level] for level in unet.feature_layers),
        ],
    )
