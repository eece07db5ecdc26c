"""The bilateral affinity between all pairs of voxels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.bilateral_grid import BilateralGrid
from monai_weaksup.ops.local.window import check_positive
from monai_weaksup.ops.spacing import check_spacing

SAMPLES = 10_000  # About this many voxels decide the projection and the range of intensities.
TAIL = 1e-3  # The share of voxels at each end of the range that may be outliers.
MARGIN = 3.0  # In `sigma_intensity`: outliers are clamped this far from the rest, where weights are 1%.
MAX_DEVIATION = 100.0  # In `sigma_intensity`, from the median. It bounds the size of the grid.


class LongRangeAffinity(Affinity):
    """Weights between all voxels that look alike, at a cost that does not grow with their range.

        G(d) = exp(-|d|^2 / (2 sigma_mm^2))
        W_ij = G(x_i - x_j) exp(-(I_i - I_j)^2 / (2 sigma_intensity^2)) / sum_d G(d)

    `j` runs over the whole image, `i` included, and `d` over all offsets of an unbounded grid. So the degree
    `W 1` is about one deep inside a uniform region, at any resolution. A `BilateralGrid` approximates
    the weights to a few percent, with exact symmetry.

    Several channels are projected on their first principal component. Outlying intensities are clamped, so
    they still stand apart from the rest but not from each other. The grid grows as `sigma_mm` shrinks:
    below about four voxels, prefer `LocalAffinity`.

    Args:
        image: The guide `I`, `(B, C, *spatial)`, with two or three spatial axes.
        spacing: Voxel size in mm per spatial axis.
        sigma_mm: The distance over which weights fade.
        sigma_intensity: The contrast over which weights fade, in the image's units.
        mask: True on valid voxels, `(B, 1, *spatial)`.

    Raises:
        ValueError: If a length is not positive, the shapes disagree, or a valid voxel is not finite.

    Example:
        >>> image = torch.zeros(1, 1, 64, 64)
        >>> affinity = LongRangeAffinity(image, spacing=(1, 1), sigma_mm=8, sigma_intensity=0.3)
        >>> round(affinity.degree()[0, 0, 32, 32].item(), 1)
        1.0
    """

    def __init__(
        self,
        image: Tensor,
        *,
        spacing: Sequence[float],
        sigma_mm: float,
        sigma_intensity: float,
        mask: Tensor | None = None,
    ) -> None:
        super().__init__(image, mask)
        check_positive(sigma_mm=sigma_mm, sigma_intensity=sigma_intensity)
        sigma = [sigma_mm / size for size in check_spacing(spacing, axes=image.ndim - 2)]
        masks = [None] * len(image) if self.mask is None else list(self.mask[:, 0])
        with torch.autocast(image.device.type, enabled=False):
            self._grids = [
                BilateralGrid(_guide(channels, valid, sigma_intensity), sigma)
                for channels, valid in zip(self.image, masks, strict=True)
            ]

    def __call__(self, x: Tensor) -> Tensor:
        self.check_grid(x, "x")
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        if self.mask is None:
            return _Filter.apply(x, self._grids)
        return _Filter.apply(x.where(self.mask, 0), self._grids).where(self.mask, 0)


class _Filter(torch.autograd.Function):
    """`W x`, one channel at a time to keep the grids in cache. By symmetry it is its own backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, grids: Sequence[BilateralGrid]) -> Tensor:
        ctx.grids = grids
        out = x.new_empty(x.shape)
        with torch.autocast(x.device.type, enabled=False):
            for grid, channels, results in zip(grids, x, out, strict=True):
                for channel, result in zip(channels, results, strict=True):
                    grid.filter(channel.flatten(), result.view(-1))
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _Filter.apply(upstream, ctx.grids), None


def _guide(channels: Tensor, valid: Tensor | None, sigma_intensity: float) -> Tensor:
    """Return one intensity per voxel, in units of `sigma_intensity`, from zero up and of bounded range."""
    voxels = channels.flatten(1) if valid is None else channels[:, valid]
    if voxels.numel() == 0:
        return torch.zeros_like(channels[0])
    if not voxels.sum().isfinite():
        raise ValueError("`image` must be finite inside the mask, but it holds NaN or infinity.")
    # An odd stride does not fall in step with the rows, whose length is usually even.
    sample = voxels[:, :: voxels.shape[1] // SAMPLES | 1]
    if len(channels) == 1:
        values, sample = channels[0], sample[0]
    else:
        direction = _principal_direction(sample)
        values, sample = torch.tensordot(direction, channels, 1), direction @ sample
    low, median, high = _quantiles(sample).tolist()
    low = max(low - MARGIN * sigma_intensity, median - MAX_DEVIATION * sigma_intensity)
    high = min(high + MARGIN * sigma_intensity, median + MAX_DEVIATION * sigma_intensity)
    values = (values if valid is None else values.where(valid, median)).clamp(low, high)
    return values.sub_(values.min()).div_(sigma_intensity)


def _principal_direction(sample: Tensor) -> Tensor:
    """Return the unit vector along which `sample`, `(C, N)`, varies most once its outliers are clamped."""
    low, _, high = _quantiles(sample)[..., None]
    covariance = sample.clamp(low, high).cov(correction=0)
    direction = torch.linalg.eigh(covariance.cpu()).eigenvectors[:, -1]
    return direction.to(sample.device)


def _quantiles(sample: Tensor) -> Tensor:
    """Return the lower tail's end, the median and the upper tail's start along the last axis."""
    return sample.quantile(sample.new_tensor([TAIL, 0.5, 1 - TAIL]), dim=-1, interpolation="nearest")
