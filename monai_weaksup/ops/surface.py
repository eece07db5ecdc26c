"""The surface area of soft segmentations, in millimetres."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from monai_weaksup.ops.gradient import with_gradient
from monai_weaksup.ops.jit import can_run_kernel, kernel, run_tasks
from monai_weaksup.ops.moments import geometry, voxel_size, widen
from monai_weaksup.ops.precision import without_autocast

Floats = NDArray[np.float32]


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
    values = widen(probabilities)
    linear, _ = geometry(values, spacing, affine)
    to_mm = torch.linalg.inv_ex(linear).inverse.mT  # Takes a slope per voxel to a gradient per mm.
    counted = None if mask is None else _at_corners(mask.to(values)) == 1
    measure = _lengths_cpu if can_run_kernel(values) and not linear.requires_grad else _lengths
    with without_autocast(values.device):
        return measure(values, to_mm, counted) * voxel_size(linear)


def _lengths(values: Tensor, to_mm: Tensor, counted: Tensor | None) -> Tensor:
    """Return the sum of the gradient's length over the counted corners."""
    slopes = [_at_corners(values, across=axis) for axis in range(2, values.ndim)]
    lengths = torch.linalg.vector_norm(to_mm[:, None] @ torch.stack(slopes, 2).flatten(3), dim=2)
    return (lengths if counted is None else lengths * counted.flatten(2)).sum(-1)


def _at_corners(values: Tensor, across: int | None = None) -> Tensor:
    """Return the mean of the voxels that meet at each inner corner, or their slope across one axis."""
    for axis in range(2, values.ndim):
        if size := values.shape[axis] - 1:
            before, after = values.narrow(axis, 0, size), values.narrow(axis, 1, size)
            values = after - before if axis == across else torch.lerp(before, after, 0.5)
        elif axis == across:  # There is no slope across a single voxel.
            values = values * 0
    return values


def _lengths_cpu(values: Tensor, to_mm: Tensor, counted: Tensor | None) -> Tensor:
    """Return `_lengths`, with its gradient from the same pass."""
    batch, classes, *shape = values.shape
    flat = 3 - len(shape)  # A 2D image is a volume of one plane.
    shape = [1] * flat + shape
    corners = [max(size - 1, 1) for size in shape]
    volumes = values.detach().contiguous().numpy().reshape(batch, classes, *shape)
    metrics = torch.nn.functional.pad(to_mm.mT @ to_mm, (flat, 0, flat, 0)).expand(batch, 3, 3).contiguous()
    flags = (
        np.ones((batch, *corners), bool)
        if counted is None
        else counted.contiguous().numpy().reshape(batch, *corners)
    )
    sums, gradient = values.new_empty((batch, classes)), values.new_empty(volumes.shape)
    lengths, slopes, metric = sums.numpy(), gradient.numpy(), metrics.numpy()

    def measure(index: tuple[int, ...]) -> None:
        lengths[index] = _measure(slopes[index], volumes[index], flags[index[0]], metric[index[0]])

    run_tasks(measure, itertools.product(range(batch), range(classes)))
    return with_gradient(sums, values, gradient.view(values.shape))


@kernel
def _measure(gradient: Floats, values: Floats, counted: NDArray[np.bool_], metric: Floats) -> float:
    """Return the sum of `sqrt(s' metric s)` over the slopes `s` at the corners, and fill in its gradient.

    A plane is flat here, so that loops are long enough to vectorise. Corners past a row's end weigh 0.
    """
    depth, height, width = values.shape
    # Along an axis of one voxel, both sides of a corner are that voxel.
    dz, dy, dx = min(depth - 1, 1), min(height - 1, 1) * width, min(width - 1, 1)
    size, lead = height * width, dy + dx
    planes, slopes = values.reshape(depth, size), gradient.reshape(depth, size)
    weights, lengths = np.zeros(size, np.float32), np.zeros(size, np.float32)
    flux = np.zeros((3, lead + size), np.float32)
    slopes[0] = 0
    for z in range(len(counted)):
        for y in range(counted.shape[1]):
            row = weights[y * width :]
            for x in range(counted.shape[2]):
                row[x] = counted[z, y, x]
        _find_flux(
            flux[0, lead:],
            flux[1, lead:],
            flux[2, lead:],
            lengths,
            planes[z],
            planes[z + dz],
            weights,
            metric,
            dy,
            dx,
        )
        _spread_flux(slopes[z], slopes[z + dz], flux[0], flux[1], flux[2], dy, dx)
    return lengths.astype(np.float64).sum() / 4


@kernel
def _find_flux(
    flux_z: Floats,
    flux_y: Floats,
    flux_x: Floats,
    lengths: Floats,
    near: Floats,
    far: Floats,
    weights: Floats,
    metric: Floats,
    dy: int,
    dx: int,
) -> None:
    """Add four times each corner's length to `lengths`, and store the length's derivatives by the slopes."""
    (zz, zy, zx), (_, yy, yx), (_, _, xx) = metric
    right, below = np.uint64(dx), np.uint64(dy)
    for i in range(np.uint64(len(near) - dy - dx)):
        a, b, c, d = near[i], near[i + right], near[i + below], near[i + below + right]
        e, f, g, h = far[i], far[i + right], far[i + below], far[i + below + right]
        flux_z[i] = (e - a) + (f - b) + (g - c) + (h - d)
        flux_y[i] = (c - a) + (d - b) + (g - e) + (h - f)
        flux_x[i] = (b - a) + (d - c) + (f - e) + (h - g)
    for i in range(np.uint64(len(near) - dy - dx)):
        sz, sy, sx = flux_z[i], flux_y[i], flux_x[i]
        mz, my, mx = zz * sz + zy * sy + zx * sx, zy * sz + yy * sy + yx * sx, zx * sz + yx * sy + xx * sx
        length = np.sqrt(abs(sz * mz + sy * my + sx * mx))
        lengths[i] += weights[i] * length
        scale = weights[i] / (np.float32(4) * length) if length > 0 else np.float32(0)
        flux_z[i], flux_y[i], flux_x[i] = scale * mz, scale * my, scale * mx


@kernel
def _spread_flux(
    near: Floats, far: Floats, flux_z: Floats, flux_y: Floats, flux_x: Floats, dy: int, dx: int
) -> None:
    """Add what each voxel of two planes gets from the four corners around it. `far` has nothing yet."""
    right, below = np.uint64(dx), np.uint64(dy)
    for i in range(np.uint64(len(near))):
        a, b, c, d = i, i + right, i + below, i + below + right
        across = flux_z[a] + flux_z[b] + flux_z[c] + flux_z[d]
        along = flux_y[a] + flux_y[b] - flux_y[c] - flux_y[d] + flux_x[a] - flux_x[b] + flux_x[c] - flux_x[d]
        far[i] = along + across
        near[i] += along - across
