"""Volume, position and shape of soft segmentations, in millimetres."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from monai_weaksup.ops.checks import check_spacing
from monai_weaksup.ops.eigen import determinant, eigenvalues
from monai_weaksup.ops.power_sums import power_sums
from monai_weaksup.ops.precision import at_least_single, without_autocast
from monai_weaksup.ops.transfer import send

_LEAST_VOXELS = 1e-3  # Divides in place of the mass of an absent class.


class Moments(NamedTuple):
    """The moments of each item and class. Voxels count as solid boxes, so no covariance is singular.

    Attributes:
        volume: `(B, K)`, in mm^3, or mm^2 for two axes.
        centroid: `(B, K, D)`, in mm. That of an absent class is the middle of the grid.
        covariance: `(B, K, D, D)`, in mm^2. That of an absent class is one voxel's.
    """

    volume: Tensor
    centroid: Tensor
    covariance: Tensor

    @property
    def spread(self) -> Tensor:
        """The standard deviation along each axis, `(B, K, D)`, in mm."""
        return self.covariance.diagonal(dim1=-2, dim2=-1).sqrt()

    @property
    def correlation(self) -> Tensor:
        """The correlation of each pair of axes, `(B, K, 1 or 3)`, in the order 01, 02, 12."""
        spread, axes = self.spread, self.centroid.shape[-1]
        rows, columns = torch.triu_indices(axes, axes, 1, device=spread.device)
        return (self.covariance / (spread[..., None] * spread[..., None, :]))[..., rows, columns]

    @property
    def principal_spread(self) -> Tensor:
        """The standard deviation along each principal axis, longest first, `(B, K, D)`, in mm."""
        return eigenvalues(self.covariance).clamp(min=1e-12).sqrt()

    @property
    def principal_axes(self) -> Tensor:
        """Unit columns, longest first, `(B, K, D, D)`. A ball has none, so they pass no gradient."""
        return torch.linalg.eigh(self.covariance.detach()).eigenvectors.flip(-1)


def soft_moments(
    probabilities: Tensor,
    *,
    spacing: Sequence[float] | None = None,
    affine: Tensor | None = None,
    mask: Tensor | None = None,
) -> Moments:
    """Return the moments up to second order, in one pass over the voxels and with no coordinate grid.

    Args:
        probabilities: `(B, K, *spatial)`, with two or three spatial axes. Sums are at least single precision.
        spacing: Voxel size in mm. Positions then count from the first voxel's centre. None is 1 mm.
        affine: Instead, each item's matrix from voxel indices to mm, `(B, D + 1, D + 1)`.
        mask: True on the voxels that count, `(B, 1, *spatial)`. None counts all.

    Example:
        >>> bar = torch.tensor([[[[0.0, 1.0, 1.0, 0.0]]]])
        >>> moments = soft_moments(bar, spacing=(1, 2))
        >>> moments.volume, moments.centroid
        (tensor([[4.]]), tensor([[[0., 3.]]]))
    """
    sums = widen(probabilities)
    linear, origin = geometry(sums, spacing, affine)
    axes = sums.ndim - 2
    with without_autocast(sums.device):
        sums = power_sums(sums, mask)
        # The products of two of 1, x, y and z, whose powers are the digits of an index in base three.
        places = send([0, *(3**power for power in reversed(range(axes)))], sums.device)
        raw = (
            sums.flatten(2).index_select(2, (places[:, None] + places).flatten()).unflatten(2, (axes + 1, -1))
        )
        mass = raw[..., 0, 0]
        means = raw / mass.clamp(min=_LEAST_VOXELS)[..., None, None]
        mean = means[..., 0, 1:]
        covariance = means[..., 1:, 1:] - mean[..., None] * mean[..., None, :]
        covariance = covariance + torch.eye(axes, dtype=sums.dtype, device=sums.device) / 12
        middle = send([(size - 1) / 2 for size in probabilities.shape[2:]], sums.device, sums.dtype)
        return Moments(
            mass * voxel_size(linear),
            (mean + middle) @ linear.mT + origin[:, None],
            linear[:, None] @ covariance @ linear[:, None].mT,
        )


def widen(values: Tensor) -> Tensor:
    """Return 2D or 3D class maps in at least single precision."""
    if values.ndim not in (4, 5):
        raise ValueError(
            f"Expected (B, K, *spatial) with two or three spatial axes, got {tuple(values.shape)}."
        )
    return at_least_single(values)


def geometry(like: Tensor, spacing: Sequence[float] | None, affine: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the linear part `(B or 1, D, D)` and the origin `(B or 1, D)` of the map from voxels to mm."""
    axes = like.ndim - 2
    if affine is None:
        sizes = (1.0,) * axes if spacing is None else check_spacing(spacing, axes=axes)
        affine = torch.tensor([*sizes, 1], dtype=like.dtype).diag()[None]
    elif affine.shape != (len(like), axes + 1, axes + 1):
        raise ValueError(f"`affine` must be {(len(like), axes + 1, axes + 1)}, got {tuple(affine.shape)}.")
    affine = send(affine, like.device, like.dtype)
    return affine[:, :axes, :axes], affine[:, :axes, axes]


def voxel_size(linear: Tensor) -> Tensor:
    """Return the volume of a voxel, `(B or 1, 1)`."""
    return determinant(linear).abs()[:, None]
