"""The bilateral affinity between all pairs of voxels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.bilateral_grid import BilateralGrid
from monai_weaksup.ops.checks import check_positive, check_spacing
from monai_weaksup.ops.eigen import leading_eigenvector
from monai_weaksup.ops.precision import at_least_single, without_autocast

SAMPLES = 10_007  # These voxels decide the projection and the range. A prime is never in step with the rows.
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
        ValueError: If a length is not positive, the shapes disagree, or a valid voxel is not finite. Only
            the CPU checks the last. On a GPU, where the host would have to wait, the result is NaN.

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
        with without_autocast(image.device):
            guides = [_guide(*item, sigma_intensity) for item in zip(self.image, masks, strict=True)]
            if image.is_cpu and any(guide.sum().isnan() for guide in guides):
                raise ValueError("`image` must be finite inside the mask, but it holds NaN or infinity.")
            self._grids = [BilateralGrid(guide, sigma, at_most=2 * MAX_DEVIATION) for guide in guides]

    def __call__(self, x: Tensor) -> Tensor:
        self.check_grid(x, "x")
        x = at_least_single(x)
        if self.mask is None:
            return _Filter.apply(x, self._grids)
        return _Filter.apply(x.where(self.mask, 0), self._grids).where(self.mask, 0)


class _Filter(torch.autograd.Function):
    """`W x`, which by symmetry is its own backward pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, grids: Sequence[BilateralGrid]) -> Tensor:
        ctx.grids = grids
        out = x.new_empty(x.shape)
        with without_autocast(x.device):
            for grid, channels, results in zip(grids, x, out, strict=True):
                grid.filter(channels.flatten(1), results.flatten(1))
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return _Filter.apply(upstream, ctx.grids), None


def _guide(channels: Tensor, valid: Tensor | None, sigma_intensity: float) -> Tensor:
    """Return one intensity per voxel, in units of `sigma_intensity`, from zero up and of bounded range.

    All are NaN if a valid voxel is not finite.
    """
    if valid is not None:
        channels = channels.where(valid, 0)
    sample = _sample(channels.flatten(1), valid)
    if len(channels) == 1:
        values, sample = channels[0], sample[0]
    else:
        direction = _principal_direction(sample)
        values, sample = torch.tensordot(direction, channels, 1), direction @ sample
    low, median, high = _quantiles(sample)
    low = torch.maximum(low - MARGIN * sigma_intensity, median - MAX_DEVIATION * sigma_intensity)
    high = torch.minimum(high + MARGIN * sigma_intensity, median + MAX_DEVIATION * sigma_intensity)
    values = (values if valid is None else values.where(valid, median)).clamp(low, high)
    return values.sub_(values.min().where(channels.sum().isfinite(), torch.nan)).div_(sigma_intensity)


def _sample(voxels: Tensor, valid: Tensor | None) -> Tensor:
    """Return evenly spaced valid voxels of `(C, N)`. Their number is fixed, so some may be repeated."""
    count = min(voxels.shape[1], SAMPLES)
    steps = torch.arange(count, device=voxels.device)
    if valid is None:
        return voxels[:, steps * voxels.shape[1] // count]
    ranks = valid.flatten().cumsum(0)
    return voxels[:, torch.searchsorted(ranks, torch.minimum(steps * ranks[-1] // count + 1, ranks[-1]))]


def _principal_direction(sample: Tensor) -> Tensor:
    """Return the unit vector along which `sample`, `(C, N)`, varies most once its outliers are clamped."""
    low, _, high = (quantile[:, None] for quantile in _quantiles(sample))
    sample = sample.clamp(low, high)
    centred = sample - sample.mean(1, keepdim=True)
    return leading_eigenvector(centred @ centred.T / sample.shape[1])


def _quantiles(sample: Tensor) -> list[Tensor]:
    """Return the lower tail's end, the median and the upper tail's start along the last axis."""
    counts = [round(share * (sample.shape[-1] - 1)) + 1 for share in (TAIL, 0.5, 1 - TAIL)]
    return [sample.topk(count, largest=False, sorted=False).values.amax(-1) for count in counts]
