"""Where a prediction is likely to be wrong, by its own probabilities."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from monai_weaksup.data.grids import grow
from monai_weaksup.io import Grid, Volume
from monai_weaksup.plan import LabelSpace
from monai_weaksup.plan.preprocessing import slice_axis

_NEGLIGIBLE = 0.01  # Smaller errors would add up over a large background, and hide those that matter.
_BRUSH = 2.0  # The reach of a stroke, in voxels of the finest axis.
_SLICES_APART = 4.0  # In the same unit. A nearer slice shows the same mistake.


@dataclass(frozen=True)
class Spot:
    """A place where a stroke would help.

    Attributes:
        axis: The array axis across the scan's slices.
        slice: The slice's index along it, from 0.
        position: The most doubtful point of that slice, in RAS mm.
        classes: The two likeliest classes there.
    """

    axis: int
    slice: int
    position: tuple[float, ...]
    classes: tuple[str, ...]


def measure_doubt(probabilities: Volume, painted: np.ndarray | None = None) -> np.ndarray:
    """Return each voxel's part in the Dice loss that a prediction expects of itself, `(X, Y, Z)`.

        d_i = mean_k |p_ik - y_ik| / sum_j (p_jk + y_jk),      y the most likely class, k the foreground

    The sum is from 0 to 1, and a small class counts as much as a large one. A class that is predicted
    nowhere costs 1 if it is there and 0 if not, so it counts by its highest probability.

    Args:
        probabilities: `(K, X, Y, Z)`, with the background first.
        painted: True on the voxels that have a stroke. There is no doubt near them.
    """
    labels = LabelSpace.most_likely(probabilities.data, axis=0)
    doubt = np.zeros(probabilities.grid.shape, np.float32)
    for channel, likelihood in enumerate(probabilities.data[1:], start=1):
        is_predicted = labels == channel
        error = np.abs(likelihood - is_predicted)
        error[error < _NEGLIGIBLE] = 0
        total = 2 * is_predicted.sum() + error[~is_predicted].sum() - error[is_predicted].sum()
        doubt += error * ((1 if is_predicted.any() else error.max()) / max(total, 1))
    if painted is not None:
        doubt[grow(painted, np.rint(_in_voxels(_BRUSH, probabilities.grid)).astype(int))] = 0
    return doubt / (len(probabilities.data) - 1)


def find_spots(doubt: np.ndarray, probabilities: Volume, names: Sequence[str], count: int) -> list[Spot]:
    """Return a spot on each of up to `count` slices that lie apart, the most doubtful first.

    Doubt is blurred within the slice, so that a broad region wins over the thin rim of every structure.
    """
    grid = probabilities.grid
    axis = slice_axis(grid.spacing, grid.shape)
    planes = np.moveaxis(doubt, axis, 0)
    totals, apart = planes.sum((1, 2)), np.ceil(_in_voxels(_SLICES_APART, grid)[axis] - 1e-3)
    spots: list[Spot] = []
    while len(spots) < count and totals.any():
        index = int(totals.argmax())
        totals[np.abs(np.arange(len(totals)) - index) < apart] = 0
        blurred = ndimage.gaussian_filter(planes[index], np.delete(_in_voxels(_BRUSH, grid), axis))
        peak = np.unravel_index((blurred * planes[index]).argmax(), blurred.shape)
        voxel = np.insert(peak, axis, index)
        likeliest = np.argsort(-probabilities.data[:, voxel[0], voxel[1], voxel[2]])[:2]
        position = tuple(apply_affine(grid.affine, voxel).tolist())
        spots.append(Spot(axis, index, position, tuple(names[channel] for channel in likeliest)))
    return spots


def _in_voxels(finest_voxels: float, grid: Grid) -> np.ndarray:
    return finest_voxels * grid.spacing.min() / grid.spacing
