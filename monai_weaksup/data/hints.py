"""Everything that a dataset file says about one scan, on one grid."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec

from monai_weaksup.data.annotations import read_annotation, read_boxes
from monai_weaksup.data.bounds import range_of
from monai_weaksup.data.cases import Bound, Box, Case, Classes
from monai_weaksup.data.placement import corners_in
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid
from monai_weaksup.ops.boxes import place_box

_ROUNDING = 1.25  # Resampling may change an annotated volume by this factor.


@dataclass(frozen=True)
class Hints:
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


def read_hints(case: Case, classes: Classes, grid: Grid, fallback: Sequence[Bound] = ()) -> Hints:
    """Read a case's annotations onto a grid, and settle which bounds apply.

    A full mask needs neither boxes nor bounds. A class that may be absent has no shape to bound.

    Args:
        case: The case.
        classes: What the values in its files mean.
        grid: Any grid that fills the scan.
        fallback: Bounds for the classes that have none of that kind, in a case with no background strokes.

    Raises:
        InputError: A file is unusable, or no segmentation of this scan could meet the bounds.
    """
    annotation = read_annotation(case, classes, grid)
    counts = np.bincount(annotation.ravel() + 1, minlength=len(classes) + 1)
    marked = counts[1:] > 0
    if not counts[0]:
        return Hints(grid, annotation, (), (), marked)
    boxes = [_on_grid(box, grid) for box in read_boxes(case, classes)]
    stated = {bound[:3] for bound in case.bounds}
    bounds = [*case.bounds, *(bound for bound in fallback if not marked[0] and bound[:3] not in stated)]
    present = {*np.flatnonzero(marked).tolist(), *(box.channel for box in boxes)}
    present |= {
        bound.channel
        for bound in bounds
        if bound.descriptor == "centroid" or (bound.descriptor == "volume" and bound.low > 0)
    }
    bounds = [
        bound
        for bound in bounds
        if bound.descriptor == "volume"
        or present.issuperset(bound[1:3] if bound.descriptor == "ratio" else bound[1:2])
    ]
    hints = Hints(grid, annotation, boxes, bounds, marked)
    for channel, name in enumerate(classes.names[1:], start=1):
        for cause in _contradictions(hints, channel, counts[channel + 1] * grid.voxel_ml):
            raise InputError(f"{case.image}: '{name}' {cause}.")
    return hints


def _on_grid(box: Box, grid: Grid) -> Box:
    """Express a box in voxel indices. One that was drawn flat on a slice gets that slice's thickness."""
    matrix = np.linalg.solve(grid.affine, box.affine)
    edges, centre = matrix[:3, :3].copy(), matrix[:3] @ [0.5, 0.5, 0.5, 1]
    for axis in np.flatnonzero(np.linalg.norm(edges, axis=0) < 1):
        edge = edges[:, axis] if edges[:, axis].any() else np.cross(edges[:, axis - 2], edges[:, axis - 1])
        edges[:, axis] = edge / np.linalg.norm(edge) if edge.any() else np.eye(3)[axis]
    return Box(box.channel, from_matvec(edges, centre - edges.sum(1) / 2))


def _contradictions(hints: Hints, channel: int, painted_ml: float) -> Iterator[str]:
    """Say why a class cannot be as its bounds, boxes and strokes describe it."""
    grid, (low, high) = hints.grid, hints.volume_ml(channel)
    sizes = [
        int(place_box(box.affine, grid.shape).inside.sum()) for box in hints.boxes if box.channel == channel
    ]
    if not all(sizes):
        yield "has a box that lies outside the scan"
    if high == 0 and (sizes or painted_ml):
        yield "is annotated, but the table of descriptors says that it is absent"
    if painted_ml > _ROUNDING * high:
        yield f"may have at most {high:g} mL, but {painted_ml:.3g} mL are painted"
    room_ml = (sum(sizes) or math.prod(grid.shape)) * grid.voxel_ml
    if low > _ROUNDING * room_ml:
        room = "its boxes hold" if sizes else "the scan has"
        yield f"must have at least {low:g} mL, but {room} {room_ml:.3g} mL"
    corners = corners_in(grid, Grid((1, 1, 1), np.eye(4)))
    for axis, (first, last) in enumerate(zip(corners.min(0), corners.max(0), strict=True)):
        least, most = range_of(hints.bounds, "centroid", channel, axis)
        if least > last or most < first:
            yield (
                f"has its centroid outside the scan, which spans {first:.1f} to {last:.1f} mm along "
                f"{'RAS'[axis]}. Positions are RAS coordinates, not LPS or voxel indices"
            )
