"""A Gaussian filter over position and intensity, through coarse grids on which voxels are pooled."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import torch
from torch import Tensor

from monai_weaksup.ops.transfer import send

SHIFTS = (0.0, 0.5)  # In cells. Two staggered grids locate a voxel as well as one with cells half as wide.
INTENSITY_CELL = 0.75  # In standard deviations.
RANK_CUTOFF = 3e-3  # Eigenvalues below this share of the largest are dropped.
MOST_CELLS = 2**28  # On a GPU: what one pass may hold, and what may be spent so that the host need not wait.


class BilateralGrid:
    """Approximate `W_ij = G(x_i - x_j) exp(-(v_i - v_j)^2 / 2) / sum_d G(d)` for one image, as `F F'`.

    `F'` adds each voxel to its cell in two grids, staggered by half a cell, and takes both to a few
    eigenvectors of the Gaussian along each axis. `F` retraces those steps. So the matrix is symmetric
    and positive semi-definite whatever the cell size, and a voxel costs two additions and two look-ups.

    Args:
        values: The intensities `v` in standard deviations, from zero up, `spatial`. A NaN spoils all results.
        sigma: The standard deviation of `G` per axis, in voxels.
        at_most: A bound on `values`. A GPU's grids reach that far, so the host need not read the highest.
    """

    def __init__(self, values: Tensor, sigma: Sequence[float], *, at_most: float) -> None:
        axes = [_spatial_axis(*axis, values.device) for axis in zip(values.shape, sigma, strict=True)]
        level, places = values / INTENSITY_CELL, math.prod(len(axis.bases[-1]) for axis in axes)
        highest, levels = level.max(), int(at_most / INTENSITY_CELL) + 2
        if values.is_cpu or places * levels > MOST_CELLS:
            levels = int(highest.nan_to_num().item()) + 2
        level.nan_to_num_().clamp_(max=levels - 1)
        self._scale = 0 * highest + 1 / 4  # F and F' each average the two grids. A NaN carries over.
        # The CPU takes one channel at a time, to keep the grids in cache.
        self._channels_per_pass = 1 if values.is_cpu else max(MOST_CELLS // 4 // (places * levels), 1)
        intensity_bases = _intensity_bases(levels, values.device)
        self._grids = []
        for grid, shift in enumerate(SHIFTS):
            bases = [*(axis.bases[grid] for axis in axes), intensity_bases[grid]]
            strides = [math.prod(len(basis) for basis in bases[after:]) for after in range(1, len(bases))]
            *planes, row = (axis.cells[grid] * stride for axis, stride in zip(axes, strides, strict=True))
            cells = (level + shift).long()
            cells += row
            cells += reduce(lambda outer, inner: outer[:, None] + inner, planes)[..., None]
            self._grids.append(_Grid(cells.flatten(), bases))

    def filter(self, x: Tensor, out: Tensor) -> None:
        """Write `W x` to `out`. Both are `(K, voxels)`."""
        first, second = self._grids
        for part, result in zip(
            x.split(self._channels_per_pass), out.split(self._channels_per_pass), strict=True
        ):
            coefficients = (first.pool(part) + second.pool(part)) * self._scale
            first.spread(coefficients, out=result)
            result += second.spread(coefficients)


class _Grid(NamedTuple):
    """Each voxel's cell as a flat index, and the Gaussian's factor along each axis, `(cells, rank)`."""

    cells: Tensor
    bases: list[Tensor]

    def pool(self, x: Tensor) -> Tensor:
        """Add up `x` per cell, and project the sums on the bases."""
        grid = x.new_zeros((len(x), math.prod(len(basis) for basis in self.bases)))
        grid.scatter_add_(1, self.cells.expand_as(x), x)
        for basis in self.bases:  # Each product consumes the first axis and appends one: no copies.
            grid = grid.view(len(x), len(basis), -1).mT @ basis.to(x.dtype).expand(len(x), -1, -1)
        return grid

    def spread(self, coefficients: Tensor, out: Tensor | None = None) -> Tensor:
        """Return a value per channel and voxel: the transpose of `pool`."""
        grid, count = coefficients, len(coefficients)
        for basis in reversed(self.bases):
            grid = basis.to(grid.dtype).expand(count, -1, -1) @ grid.view(count, -1, basis.shape[1]).mT
        return torch.gather(grid.flatten(1), 1, self.cells.expand(count, -1), out=out)


class _Axis(NamedTuple):
    """One spatial axis, per grid: the cell of each voxel, and the Gaussian's factor, `(cells, rank)`."""

    cells: list[Tensor]
    bases: list[Tensor]


@lru_cache(maxsize=64)
def _spatial_axis(size: int, sigma: float, device: torch.device) -> _Axis:
    index = torch.arange(size, dtype=torch.float64)
    # Half a standard deviation, and less under a wide Gaussian, whose grid costs little beside the voxels.
    width = max(min(sigma / 2, math.sqrt(2 * sigma)), 1)
    cells = [(index / width + shift).long() for shift in SHIFTS]
    centres = [cell.bincount(index / sigma) / cell.bincount() for cell in cells]
    offsets = torch.stack([index / sigma - centre[cell] for centre, cell in zip(centres, cells, strict=True)])
    reach = math.ceil(5 * sigma)
    total = torch.exp(-0.5 * (torch.arange(-reach, reach + 1) / sigma) ** 2).sum().item()
    bases = _factorise(centres, pooling_variance=offsets.square().mean().item())
    return _Axis(
        [send(cell, device) for cell in cells], [send(basis / total**0.5, device) for basis in bases]
    )


@lru_cache(maxsize=64)
def _intensity_bases(levels: int, device: torch.device) -> list[Tensor]:
    centres = [(torch.arange(levels, dtype=torch.float64) + 0.5 - shift) * INTENSITY_CELL for shift in SHIFTS]
    return [send(basis, device) for basis in _factorise(centres, pooling_variance=INTENSITY_CELL**2 / 12)]


def _factorise(centres: Sequence[Tensor], *, pooling_variance: float) -> list[Tensor]:
    """Return a matrix `U_g` per grid, such that `U_g U_h'` is the Gaussian between the cells of two grids.

    Pooling blurs at both ends of a pair, so this Gaussian is narrower by as much, and has the same mass.
    """
    variance = 1 - 2 * pooling_variance
    points = torch.cat(list(centres))
    gaussian = torch.exp(-((points[:, None] - points) ** 2) / (2 * variance)) / math.sqrt(variance)
    values, vectors = torch.linalg.eigh(gaussian)
    kept = values > RANK_CUTOFF * values[-1]
    return list((vectors[:, kept] * values[kept].sqrt()).float().split([len(grid) for grid in centres]))
