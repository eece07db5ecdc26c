"""The default network for large scans on a CPU."""

from __future__ import annotations

from collections.abc import Sequence

from monai.networks.blocks import Convolution
from monai.networks.nets import DynUNet
from torch import Tensor, nn


class StemUNet(nn.Module):
    """A U-Net that works at half the resolution, so that a step can afford to see most of a scan.

    Nearly all of a U-Net's time goes into its finest level. Here a strided convolution, the stem, takes its
    place. A few channels at full resolution then join the U-Net's output with the image's own detail.

    Args:
        in_channels: The image channels.
        out_channels: The classes.
        stem_stride: 2 along the axes that the stem halves, and 1 across thick slices.
        kernel_size: The kernel at each level of MONAI's `DynUNet`.
        strides: The stride into each level.
        filters: The channels at each level.
        detail_channels: The channels at full resolution.

    Example:
        >>> import torch
        >>> levels = {"kernel_size": [3, 3, 3], "strides": [1, 2, 2], "filters": [4, 4, 4]}
        >>> StemUNet(1, 3, stem_stride=(1, 2, 2), **levels)(torch.zeros(1, 1, 8, 16, 16)).shape
        torch.Size([1, 3, 8, 16, 16])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        stem_stride: Sequence[int],
        kernel_size: Sequence[Sequence[int] | int],
        strides: Sequence[Sequence[int] | int],
        filters: Sequence[int],
        detail_channels: int = 8,
    ) -> None:
        super().__init__()
        kernel, width = [2 * stride - 1 for stride in stem_stride], filters[0]
        self.stem = Convolution(
            3, in_channels, width, stem_stride, kernel, act="leakyrelu", norm="batch", bias=False
        )
        self.unet = DynUNet(3, width, width, kernel_size, strides, strides[1:], filters, norm_name="batch")
        self.unet.output_block = nn.Identity()
        self.upsample = Convolution(
            3,
            width,
            detail_channels,
            stem_stride,
            stem_stride,
            conv_only=True,
            is_transposed=True,
            padding=0,
            output_padding=0,
        )
        self.detail = Convolution(3, in_channels, detail_channels, 1, kernel, conv_only=True, bias=False)
        self.activation = nn.LeakyReLU(inplace=True)
        self.head = nn.Conv3d(detail_channels, out_channels, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Return logits `(B, K, X, Y, Z)` for images `(B, C, X, Y, Z)`."""
        context = self.upsample(self.unet(self.stem(images)))
        return self.head(self.activation(context + self.detail(images)))
