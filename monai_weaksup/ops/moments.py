"""Volume, position and shape of soft segmentations, in millimetres."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from monai_weaksup.ops.spacing import check_spacing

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
        rows, columns = torch.combinations(torch.arange(self.covariance.shape[-1])).T
        return self.covariance[..., rows, columns] / (self.spread[..., rows] * self.spread[..., columns])

    @property
    def principal_spread(self) -> Tensor:
        """The standard deviation along each principal axis, longest first, `(B, K, D)`, in mm."""
        return torch.linalg.eigvalsh(self.covariance).flip(-1).clamp(min=1e-12).sqrt()

    @property
    def principal_axes(self) -> Tensor:
        """Unit columns, longest first, `(B, K, D, D)`. A ball has none, so they pass no gradient."""
        return torch.linalg.eigh(self.covariance.detach()).eigenvectors.flip(-1)


def soft_moments(
    probabilities: Tensor, *, spacing: Sequence[float] | None = None, affine: Tensor | None = None
) -> Moments:
    """Return the moments up to second order, in one pass over the voxels and with no coordinate grid.

    Each axis in turn is summed against `1`, `x` and `x^2`, which leaves three numbers per axis.

    Args:
        probabilities: `(B, K, *spatial)`, with two or three spatial axes. Sums are at least single precision.
        spacing: Voxel size in mm. Positions then count from the first voxel's centre. None is 1 mm.
        affine: Instead, each item's matrix from voxel indices to mm, `(B, D + 1, D + 1)`.

    Example:
        >>> bar = torch.tensor([[[[0.0, 1.0, 1.0, 0.0]]]])
        >>> moments = soft_moments(bar, spacing=(1, 2))
        >>> moments.volume, moments.centroid
        (tensor([[4.]]), tensor([[[0., 3.]]]))
    """
    sums = _widen(probabilities)
    linear, origin = _geometry(sums, spacing, affine)
    axes = sums.ndim - 2
    with torch.autocast(sums.device.type, enabled=False):
        for size in reversed(probabilities.shape[2:]):
            x = torch.arange(size, dtype=sums.dtype, device=sums.device) - (size - 1) / 2
            sums = (sums @ torch.stack([torch.ones_like(x), x, x * x], 1)).movedim(-1, 2)

        def raw(*along: int) -> Tensor:
            return sums.flatten(2)[..., sum(3 ** (axes - 1 - axis) for axis in along)]

        mass = raw().clamp(min=_LEAST_VOXELS)[..., None]
        mean = torch.stack([raw(axis) for axis in range(axes)], -1) / mass
        square = torch.stack([raw(*pair) for pair in itertools.product(range(axes), repeat=2)], -1) / mass
        covariance = square.unflatten(-1, (axes, axes)) - mean[..., None] * mean[..., None, :]
        covariance = covariance + torch.eye(axes, dtype=sums.dtype, device=sums.device) / 12
        middle = (sums.new_tensor(probabilities.shape[2:]) - 1) / 2
        return Moments(
            raw() * _voxel_size(linear),
            (mean + middle) @ linear.mT + origin[:, None],
            linear[:, None] @ covariance @ linear[:, None].mT,
        )


def surface_area(
    probabilities: Tensor,
    *,
    spacing: Sequence[float] | None = None,
    affine: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """Return the integral of the gradient's length, `(B, K)`, in mm^2, or the outline in mm for two axes.

    Unlike a count of voxel faces it barely depends on the orientation, and unlike squared differences it
    does not shrink with blur. Where a class is cut by the edge of the grid, or of `mask`, which is
    `(B, 1, *spatial)`, the cut is no surface. The other arguments are those of `soft_moments`.
    """
    values = _widen(probabilities)
    linear, _ = _geometry(values, spacing, affine)
    slopes = [_at_corners(values, across=axis) * (values.shape[axis] > 1) for axis in range(2, values.ndim)]
    with torch.autocast(values.device.type, enabled=False):
        gradient = torch.stack(slopes, -1) @ torch.linalg.inv_ex(linear).inverse[:, None]
        lengths = torch.linalg.vector_norm(gradient, dim=-1)
    if mask is not None:
        lengths = lengths * (_at_corners(mask.to(values)) == 1)
    return lengths.sum(-1) * _voxel_size(linear)


def _at_corners(values: Tensor, across: int | None = None) -> Tensor:
    """Return the mean of the voxels that meet at each inner corner, or their slope across one axis."""
    for axis in range(2, values.ndim):
        if size := values.shape[axis] - 1:
            before, after = values.narrow(axis, 0, size), values.narrow(axis, 1, size)
            values = after - before if axis == across else torch.lerp(before, after, 0.5)
    return values.flatten(2)


def _widen(values: Tensor) -> Tensor:
    if values.ndim not in (4, 5):
        raise ValueError(
            f"Expected (B, K, *spatial) with two or three spatial axes, got {tuple(values.shape)}."
        )
    return values.to(torch.promote_types(values.dtype, torch.float32))


def _geometry(like: Tensor, spacing: Sequence[float] | None, affine: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the linear part `(B or 1, D, D)` and the origin `(B or 1, D)` of the map from voxels to mm."""
    axes = like.ndim - 2
    if affine is None:
        sizes = (1.0,) * axes if spacing is None else check_spacing(spacing, axes=axes)
        affine = like.new_tensor([*sizes, 1]).diag()[None]
    elif affine.shape != (len(like), axes + 1, axes + 1):
        raise ValueError(f"`affine` must be {(len(like), axes + 1, axes + 1)}, got {tuple(affine.shape)}.")
    affine = affine.to(like)
    return affine[:, :axes, :axes], affine[:, :axes, axes]


def _voxel_size(linear: Tensor) -> Tensor:
    return torch.linalg.det(linear).abs()[:, None]
