"""The interface that every pairwise loss and solver is written against."""

from __future__ import annotations

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from monai_weaksup.ops.precision import at_least_single


class Affinity(ABC):
    """A symmetric matrix `W` of weights between the voxels of one image, applied without being stored.

    Each item of the batch has its own matrix. The image is a constant, so no gradient reaches it.

    Args:
        image: The guide, `(B, C, *spatial)`, with two or three spatial axes.
        mask: True on valid voxels, `(B, 1, *spatial)`. The rows and columns of all other voxels are zero.

    Attributes:
        image: The guide, detached and in at least single precision.
        mask: The mask as booleans, or None.

    Raises:
        ValueError: If `image` is neither 2D nor 3D, or `mask` is not on its grid.
    """

    def __init__(self, image: Tensor, mask: Tensor | None = None) -> None:
        if image.ndim not in (4, 5):
            raise ValueError(f"`image` must be (B, C, H, W) or (B, C, D, H, W), got {tuple(image.shape)}.")
        self.image = at_least_single(image.detach())
        self.mask = None if mask is None else mask.bool()
        if mask is not None:
            self.check_grid(mask, "mask", channels=1)

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor:
        """Return `W x` for each channel of `x`, `(B, K, *spatial)`.

        The result is differentiable in `x`, and is accumulated and returned in at least single precision.
        """

    def degree(self) -> Tensor:
        """Return the row sums `W 1`, `(B, 1, *spatial)`."""
        return self(torch.ones_like(self.image[:, :1]))

    def check_grid(self, tensor: Tensor, name: str, *, channels: int | None = None) -> None:
        """Raise a `ValueError` unless `tensor` has the image's batch size, spatial shape and device."""
        batch, _, *spatial = self.image.shape
        if channels is None:
            channels = tensor.shape[1] if tensor.ndim > 1 else 1
        expected = (batch, channels, *spatial)
        if tensor.shape != expected:
            raise ValueError(f"`{name}` must be {expected} to match the image, got {tuple(tensor.shape)}.")
        if tensor.device != self.image.device:
            raise ValueError(f"`{name}` must be on {self.image.device} like the image, got {tensor.device}.")
