"""Distances that grow where a path crosses an edge in the image."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from monai_weaksup.ops.jit import kernel

# The neighbours that a raster scan has already passed, but for the one in its own row.
_PASSED = ((1, 0, 0), (0, 1, 0), (1, 1, 0), (1, -1, 0), (1, 0, 1), (1, 0, -1), (0, 1, 1), (0, 1, -1))


def geodesic_distance(
    image: Tensor, seeds: Tensor, *, spacing: Sequence[float], mm_per_intensity: float, rounds: int = 2
) -> tuple[Tensor, Tensor]:
    """Find each voxel's nearest seed along paths through the image.

    A step `d` to a neighbour by face or edge, over which the intensity changes by `dI`, costs

        sqrt(|d|^2 + (mm_per_intensity |dI|)^2)

    Paths are relaxed by raster scans on the CPU, in time linear in the voxels.

    Args:
        image: `(C, *spatial)`, with two or three spatial axes.
        seeds: Integers `(*spatial)`: a label from 0 up on each seed, and -1 elsewhere.
        spacing: Voxel size in mm per spatial axis.
        mm_per_intensity: The length that a unit change of intensity is worth.
        rounds: Pairs of forward and backward scans. A path that doubles back more often is overestimated.

    Returns:
        The distance in mm and the label of the nearest seed, on the image's device. Without any seed
        they are infinite and -1.

    Raises:
        ValueError: If `image`, `seeds` and `spacing` do not describe one 2D or 3D grid.
    """
    if seeds.ndim not in (2, 3) or image.shape[1:] != seeds.shape or len(spacing) != seeds.ndim:
        raise ValueError(
            "`image`, `seeds` and `spacing` must describe one 2D or 3D grid, "
            f"got {tuple(image.shape)}, {tuple(seeds.shape)} and {tuple(spacing)}."
        )
    shape = (1, *seeds.shape)[-3:]
    guide = (image.detach().cpu().float() * mm_per_intensity).reshape(-1, *shape).contiguous()
    nearest = seeds.cpu().reshape(shape).to(torch.int32, copy=True).contiguous()
    distance = torch.where(nearest >= 0, 0, torch.inf).float()
    step_mm = np.array((1, *spacing)[-3:], np.float32)
    for direction in (1, -1) * rounds:
        _scan(guide.numpy(), step_mm, direction, distance.numpy(), nearest.numpy())
    return distance.view_as(seeds).to(image.device), nearest.view_as(seeds).to(image.device, seeds.dtype)


@kernel
def _scan(
    guide: np.ndarray, step_mm: np.ndarray, direction: int, distance: np.ndarray, nearest: np.ndarray
) -> None:
    """Relax every row from the rows before it, which vectorises, and then along itself."""
    planes, rows, length = distance.shape
    cost = np.empty(length, np.float32)
    for x in range(planes) if direction > 0 else range(planes - 1, -1, -1):
        for y in range(rows) if direction > 0 else range(rows - 1, -1, -1):
            here, labels = distance[x, y], nearest[x, y]
            for dx, dy, dz in _PASSED:
                i, j = x - direction * dx, y - direction * dy
                if 0 <= i < planes and 0 <= j < rows:
                    to, of, count = max(dz, 0), max(-dz, 0), length - abs(dz)
                    squared_mm = (dx * step_mm[0]) ** 2 + (dy * step_mm[1]) ** 2 + (dz * step_mm[2]) ** 2
                    _costs(guide, x, y, to, i, j, of, squared_mm, cost[:count])
                    _relax(here[to:], labels[to:], distance[i, j, of:], nearest[i, j, of:], cost[:count])
            _costs(guide, x, y, 1, x, y, 0, np.float64(step_mm[2]) ** 2, cost[: length - 1])
            for z in range(1, length):
                if here[z - 1] + cost[z - 1] < here[z]:
                    here[z], labels[z] = here[z - 1] + cost[z - 1], labels[z - 1]
            for z in range(length - 2, -1, -1):
                if here[z + 1] + cost[z] < here[z]:
                    here[z], labels[z] = here[z + 1] + cost[z], labels[z + 1]


@kernel
def _costs(
    guide: np.ndarray, x: int, y: int, z: int, i: int, j: int, k: int, squared_mm: float, cost: np.ndarray
) -> None:
    """Fill `cost` for the steps between the rows that start at `(x, y, z)` and `(i, j, k)`."""
    for n in range(len(cost)):
        cost[n] = squared_mm
    for channel in range(len(guide)):
        here, there = guide[channel, x, y, z:], guide[channel, i, j, k:]
        for n in range(len(cost)):
            cost[n] += (here[n] - there[n]) ** 2
    for n in range(len(cost)):
        cost[n] = np.sqrt(cost[n])


@kernel
def _relax(
    here: np.ndarray, labels: np.ndarray, there: np.ndarray, their_labels: np.ndarray, cost: np.ndarray
) -> None:
    for n in range(len(cost)):
        offer, mine, theirs = there[n] + cost[n], labels[n], their_labels[n]
        labels[n] = theirs if offer < here[n] else mine
        here[n] = min(offer, here[n])
