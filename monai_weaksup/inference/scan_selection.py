"""Choosing the scans that stand best for all the others, from their images alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.distance import pdist, squareform

from monai_weaksup.data.preprocessing.intensity import normalise
from monai_weaksup.data.preprocessing.layout import Layout, orient
from monai_weaksup.io import Volume
from monai_weaksup.plan.preprocessing import THICK_RATIO

_THUMBNAIL = (16, 16, 16)
_QUANTILES = np.linspace(0.05, 0.95, 10)
_SAMPLES = 2**15


class Likeness(NamedTuple):
    """What scans are compared by, as one vector per aspect. Intensities are standardised per channel.

    Attributes:
        anatomy: The scan in RAS order, shrunk to a small cube.
        contrast: Quantiles of the intensities.
        texture: Quantiles of the steps between neighbouring voxels, which show noise and blur.
        extent: The logarithm of the field of view in whole mm.
    """

    anatomy: np.ndarray
    contrast: np.ndarray
    texture: np.ndarray
    extent: np.ndarray

    @classmethod
    def of(cls, scan: Volume) -> Likeness:
        """Describe a scan."""
        grid, image = scan.grid, normalise(torch.as_tensor(scan.data), None)
        layout = Layout(grid, *orient(grid, "RAS", thick_first=False), _THUMBNAIL)
        voxels = np.random.default_rng(0).integers(grid.shape, size=(_SAMPLES, 3))

        def values(step: np.ndarray | int) -> np.ndarray:
            x, y, z = np.minimum(voxels + step, np.subtract(grid.shape, 1)).T
            return image.numpy()[:, x, y, z]

        fine = np.eye(3, dtype=int)[grid.spacing < THICK_RATIO * grid.spacing.min()]
        steps = np.concatenate([np.abs(values(step) - values(0)) for step in fine], axis=1)
        return cls(
            normalise(layout.apply(image), None).flatten().numpy(),
            np.quantile(values(0), _QUANTILES, axis=1).ravel(),
            np.quantile(steps, _QUANTILES, axis=1).ravel(),
            np.log1p(np.rint(grid.spacing * grid.shape))[list(layout.order)],
        )


def distances_between(scans: Sequence[Likeness]) -> np.ndarray:
    """Return the Euclidean distances `(N, N)`, with every aspect scaled to the same variance."""
    squares = (squareform(pdist(aspect, "sqeuclidean")) for aspect in zip(*scans, strict=True))
    return np.sqrt(sum(each / (each.mean() or 1) for each in squares))


def choose_typical(
    distances: np.ndarray, count: int, *, patients: Sequence[str], annotated: Sequence[int] = ()
) -> dict[int, int]:
    """Choose scans that, with the annotated ones, are distributed most like all scans.

    They minimise the energy distance, as the support points of Mak and Joseph (2018) do:

        cost = 2 mean_{i, s} distances_is - mean_{s, t} distances_st

    `s` and `t` are chosen or annotated, and `i` is any scan, with every patient weighted alike. The first
    term asks for typical scans and the second for diverse ones. Scans are added greedily, and then swapped
    while that lowers the cost. No patient is taken again while another has had fewer turns.

    Args:
        distances: Between all scans, `(N, N)`.
        count: How many to choose. There must be that many that are not annotated.
        patients: Each scan's patient.
        annotated: The indices of the scans that need no annotation.

    Returns:
        The number of scans that each chosen one is nearest to, by its index and in descending order.

    Example:
        >>> places = np.array([0, 1, 2, 3, 4, 20, 21, 22])
        >>> choose_typical(abs(places[:, None] - places), 1, patients="abcdefgh", annotated=[1])
        {5: 3}
    """
    _, patient, sizes = np.unique(list(patients), return_inverse=True, return_counts=True)
    remoteness = np.average(distances, axis=0, weights=1 / sizes[patient])

    def costs_beside(chosen: list[int]) -> np.ndarray:
        """Return what each scan would add to the cost, up to a factor, or infinity if it may not be added."""
        taken = [*annotated, *chosen]
        turns = np.bincount(patient[taken], minlength=len(sizes))[patient].astype(float)
        turns[taken] = np.inf
        return np.where(turns == turns.min(), remoteness - distances[taken].sum(0) / (len(taken) + 1), np.inf)

    chosen: list[int] = []
    for _ in range(count):
        chosen.append(int(costs_beside(chosen).argmin()))
    is_settled = False
    while not is_settled:
        is_settled = True
        for place, scan in enumerate(chosen):
            costs = costs_beside(chosen[:place] + chosen[place + 1 :])
            if costs.min() < costs[scan] - 1e-9:
                chosen[place], is_settled = int(costs.argmin()), False
    taken = [*chosen, *annotated]
    owners = distances[:, taken].argmin(1)
    owners[taken] = range(len(taken))  # Of equal scans, each stands for itself.
    members = np.bincount(owners).tolist()
    return dict(sorted(zip(chosen, members, strict=False), key=lambda item: -item[1]))
