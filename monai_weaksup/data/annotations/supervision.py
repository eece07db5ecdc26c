"""Everything that a dataset file says about one scan, on one grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import from_matvec

from monai_weaksup.data.annotations.contradictions import contradictions
from monai_weaksup.data.annotations.read import read_annotation, read_boxes
from monai_weaksup.data.cases import Bound, Box, Case
from monai_weaksup.data.dataset.bounds import range_of
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, Volume
from monai_weaksup.ops.boxes import place_box
from monai_weaksup.plan import LabelSpace


@dataclass(frozen=True)
class Supervision:
    """One case's supervision.

    Attributes:
        grid: The grid.
        annotation: Channel indices `(X, Y, Z)`, and -1 where nobody painted.
        boxes: In the grid's voxel indices, and at least a voxel thick.
        bounds: Those that are sure to hold in this scan.
        marked: Whether each class is painted.
    """

    grid: Grid
    annotation: np.ndarray
    boxes: Sequence[Box]
    bounds: Sequence[Bound]
    marked: np.ndarray

    def volume_ml(self, channel: int) -> tuple[float, float]:
        """Return the range of a class's volume, which is from 0 to infinity if nothing is known."""
        low, high = range_of(self.bounds, "volume", channel)
        return max(low, 0), high


def read_supervision(
    case: Case, classes: LabelSpace, grid: Grid, learnt: Sequence[Bound] = (), fused: np.ndarray | None = None
) -> Supervision:
    """Read a case's annotations onto a grid, and settle which bounds apply.

    Args:
        case: The case.
        classes: What the values in its files mean.
        grid: Any grid that fills the scan.
        learnt: Volumes for the classes that this case locates, but whose size nothing in it limits.
        fused: Channel indices on `grid`, to take the place of what the case's files have painted.

    Raises:
        InputError: A file is unusable, or no segmentation of this scan could fit all of its hints.
    """
    annotation = read_annotation(case, classes, grid) if fused is None else fused
    return settle_supervision(
        case, classes, Volume(annotation, grid.affine), read_boxes(case, classes), learnt
    )


def settle_supervision(
    case: Case, classes: LabelSpace, labels: Volume, boxes: Sequence[Box], learnt: Sequence[Bound] = ()
) -> Supervision:
    """Do as `read_supervision` does, with labels and boxes in world space that are already read.

    A full mask needs neither boxes nor bounds. A class that may be absent has no shape to bound.
    """
    annotation, grid = labels.data, labels.grid
    counts = np.bincount(annotation.ravel() + 1, minlength=len(classes) + 1)
    marked, boxes = counts[1:] > 0, [_on_grid(box, grid) for box in boxes]
    boxed = {box.channel for box in boxes}
    if not counts[0]:
        for channel in (channel for channel in boxed if not marked[channel]):
            raise InputError(
                f"{case.image}: '{classes.names[channel]}' has a box, but the case's full mask lacks it, so "
                "it would be trained as something else. Add it to the mask."
            )
        return Supervision(grid, annotation, (), (), marked)
    located = {
        *np.flatnonzero(marked).tolist(),
        *(b.channel for b in case.bounds if b.descriptor == "centroid"),
    }
    present = located | boxed | {b.channel for b in case.bounds if b.descriptor == "volume" and b.low > 0}
    bounds = [
        _allow_for_voxels(bound, case.bounds, grid)
        for bound in case.bounds
        if bound.descriptor == "volume"
        or present.issuperset(bound[1:3] if bound.descriptor == "ratio" else bound[1:2])
    ]
    hints = Supervision(grid, annotation, boxes, bounds, marked)
    for channel, name in enumerate(classes.names[1:], start=1):
        for cause in contradictions(hints, channel):
            raise InputError(f"{case.image}: '{name}' {cause}.")
    for guess in learnt if not marked[0] else ():
        low, high = hints.volume_ml(guess.channel)
        if guess.channel in located - boxed and high == math.inf:
            least = max(low, counts[guess.channel + 1] * grid.voxel_ml)
            bounds = [bound for bound in bounds if bound[:3] != guess[:3]]
            bounds.append(guess._replace(low=max(guess.low, least), high=max(guess.high, 2 * least)))
    return replace(hints, bounds=bounds)


def _allow_for_voxels(bound: Bound, others: Sequence[Bound], grid: Grid) -> Bound:
    """Widen a bound by what the size of a voxel leaves open.

    The losses count voxels as solid, and most tools as points, to which a single slice has no spread.
    """
    descriptor, channel, axis, low, high = bound
    variances = np.square(grid.affine[:3, :3]).sum(1) / 12
    if descriptor in {"spread", "axes"}:
        own = variances[axis] if descriptor == "spread" else grid.spacing.max() ** 2 / 12
        return bound._replace(high=math.sqrt(high**2 + 1.5 * own))  # Augmentation stretches voxels.
    slack = 0.0
    if descriptor == "centroid":
        slack = max(math.sqrt(3 * variances[axis]) - (high - low), 0) / 2
    elif descriptor == "correlation":
        spreads = {k: range_of(others, "spread", channel, k)[1] for k in range(3) if k != 2 - axis}
        slack = max(variances[k] / (variances[k] + spread**2) for k, spread in spreads.items())
    return bound._replace(low=low - slack, high=high + slack)


def _on_grid(box: Box, grid: Grid) -> Box:
    """Express a box in voxel indices, and thicken it until it holds a voxel's centre."""
    matrix = np.linalg.solve(grid.affine, box.affine)
    centre, lengths = matrix[:3] @ [0.5, 0.5, 0.5, 1], np.linalg.norm(matrix[:3, :3], axis=0)
    for thinnest in (1, math.sqrt(3)):
        edges = matrix[:3, :3] * np.maximum(thinnest / lengths, 1)
        affine = from_matvec(edges, centre - edges.sum(1) / 2)
        if place_box(affine, grid.shape).inside.any():
            break
    return Box(box.channel, affine)
