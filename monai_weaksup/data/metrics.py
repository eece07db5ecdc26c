"""How well a predicted mask matches its reference."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from monai_weaksup.data.grids import class_boxes
from monai_weaksup.io import Grid

_ROUNDING_MM = 1e-4  # Keeps a distance of exactly the tolerance within it, despite float32 headers.


@dataclass(frozen=True)
class Score:
    """One class in one case. At least one of the two masks has the class.

    Attributes:
        dice: Overlap, from 0 to 1.
        hausdorff95_mm: The larger of the two directed 95th percentiles of surface distance, or `None`
            if one mask lacks the class.
        surface_dice: The share of both masks' surface voxels within the tolerance of the other surface.
        volume_error_ml: The predicted volume minus the reference's.
        predicted_ml: The predicted volume.
        reference_ml: The reference's volume.
    """

    dice: float
    hausdorff95_mm: float | None
    surface_dice: float
    volume_error_ml: float
    predicted_ml: float
    reference_ml: float


def score_masks(
    prediction: np.ndarray,
    reference: np.ndarray,
    grid: Grid,
    *,
    tolerance_mm: float,
    ignored: np.ndarray | None = None,
) -> dict[int, Score]:
    """Score every foreground value that occurs in either of two masks on `grid`.

    The definitions are those of MONAI's metrics. Searching only the surfaces inside each class's box
    needs neither torch nor a distance map of the whole scan.

    Voxels that are true in `ignored` count for neither mask, and a face towards one is no surface.
    """
    if ignored is None:
        ignored = np.broadcast_to(False, grid.shape)
    else:
        prediction, reference = (np.where(ignored, 0, mask) for mask in (prediction, reference))
    found = class_boxes(prediction), class_boxes(reference)
    scores = {}
    for value in sorted({*found[0], *found[1]}):
        axes = zip(*(boxes[value] for boxes in found if value in boxes), strict=True)
        box = tuple(
            slice(max(min(s.start for s in axis) - 1, 0), max(s.stop for s in axis) + 1) for axis in axes
        )
        scores[value] = _score(
            prediction[box] == value, reference[box] == value, ignored[box], grid, tolerance_mm
        )
    return scores


def _score(
    predicted: np.ndarray, true: np.ndarray, ignored: np.ndarray, grid: Grid, tolerance_mm: float
) -> Score:
    predicted_voxels, true_voxels = int(predicted.sum()), int(true.sum())
    hausdorff_mm, surface_dice = None, 0.0
    one, other = _surface_mm(predicted, ignored, grid), _surface_mm(true, ignored, grid)
    if len(one) and len(other):
        distances_mm = KDTree(other).query(one)[0], KDTree(one).query(other)[0]
        hausdorff_mm = max(float(np.percentile(directed, 95)) for directed in distances_mm)
        surface_dice = float(np.mean(np.concatenate(distances_mm) <= tolerance_mm + _ROUNDING_MM))
    return Score(
        dice=2 * int(np.sum(predicted & true)) / (predicted_voxels + true_voxels),
        hausdorff95_mm=hausdorff_mm,
        surface_dice=surface_dice,
        volume_error_ml=(predicted_voxels - true_voxels) * grid.voxel_ml,
        predicted_ml=predicted_voxels * grid.voxel_ml,
        reference_ml=true_voxels * grid.voxel_ml,
    )


def _surface_mm(region: np.ndarray, ignored: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the `(N, 3)` positions of the voxels with a face on the outside, or in 2D an edge."""
    in_scan = tuple(slice(None) if size > 1 else slice(1, 2) for size in grid.shape)
    interior = ndimage.binary_erosion(region | ignored, ndimage.generate_binary_structure(3, 1)[in_scan])
    return np.argwhere(region & ~interior) @ grid.affine[:3, :3].T
