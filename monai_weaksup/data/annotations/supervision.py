"""Everything that a dataset file says about one scan, on one grid, checked for contradictions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from monai_weaksup.data.annotations.markups import read_boxes
from monai_weaksup.data.annotations.raters import Raters
from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.cases import Bound, Box, Case, range_of
from monai_weaksup.data.grids import grow
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, Volume
from monai_weaksup.io.alignment import corners_in
from monai_weaksup.ops.boxes import box_corners, place_box
from monai_weaksup.plan import LabelSpace

_ROUNDING = 1.25  # Resampling may change an annotated volume by this factor.
_LOOSE = 3  # Voxels by which a stroke may overshoot its box.
_FLAT = 5  # A box on one slice that is this many times as wide as it is thick was drawn in 2D.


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

    @property
    def has_spreading_strokes(self) -> np.ndarray:
        """Whether each class is painted and the background is too, as the random walker needs."""
        return self.marked & self.marked[0]

    def volume_ml(self, channel: int) -> tuple[float, float]:
        """Return the range of a class's volume, which is from 0 to infinity if nothing is known."""
        low, high = range_of(self.bounds, "volume", channel)
        return max(low, 0), high


def read_supervision(
    case: Case, classes: LabelSpace, grid: Grid, learnt: Sequence[Bound] = (), raters: Raters | None = None
) -> Supervision:
    """Read a case's annotations onto a grid, and settle which bounds apply.

    Args:
        case: The case.
        classes: What the values in its files mean.
        grid: Any grid that fills the scan.
        learnt: Volumes for the classes that this case locates, but whose size nothing in it limits.
        raters: Fuse the case's raters, in place of their majority vote.

    Raises:
        InputError: A file is unusable, or no segmentation of this scan could fit all of its supervision.
    """
    annotation = raters.fuse(case, grid) if raters and case.raters else read_annotation(case, classes, grid)
    labels = Volume(annotation, grid.affine)
    return settle_supervision(case, classes, labels, read_boxes(case, classes), learnt)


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
    if counts[0] == 0:
        if lacking := [classes.names[channel] for channel in boxed if not marked[channel]]:
            raise InputError(
                f"{case.image}: '{lacking[0]}' has a box, but the case's full mask lacks it, so "
                "it would be trained as something else. Add it to the mask."
            )
        return Supervision(grid, annotation, (), (), marked)
    located = set(np.flatnonzero(marked).tolist())
    located |= {bound.channel for bound in case.bounds if bound.descriptor == "centroid"}
    present = located | boxed | {b.channel for b in case.bounds if b.descriptor == "volume" and b.low > 0}
    bounds = [
        _allow_for_voxels(bound, case.bounds, grid)
        for bound in case.bounds
        if bound.descriptor == "volume" or bound.channels <= present
    ]
    supervision = Supervision(grid, annotation, boxes, bounds, marked)
    for channel, name in enumerate(classes.names[1:], start=1):
        if cause := next(_contradictions(supervision, channel), None):
            raise InputError(f"{case.image}: '{name}' {cause}.")
    if marked[0]:  # Background strokes limit every class.
        return supervision
    for usual in learnt:
        low, high = supervision.volume_ml(usual.channel)
        if usual.channel in located - boxed and high == math.inf:
            least = max(low, counts[usual.channel + 1] * grid.voxel_ml)
            bounds = [bound for bound in bounds if bound[:3] != usual[:3]]
            bounds.append(usual._replace(low=max(usual.low, least), high=max(usual.high, 2 * least)))
    return replace(supervision, bounds=bounds)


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


def _contradictions(supervision: Supervision, channel: int) -> Iterator[str]:
    """Say why a class cannot be as its bounds, boxes and strokes describe it."""
    grid, (low, high) = supervision.grid, supervision.volume_ml(channel)
    boxes = [box.affine for box in supervision.boxes if box.channel == channel]
    if not boxes and not any(bound.channel == channel for bound in supervision.bounds):
        return
    painted, room = supervision.annotation == channel, np.full(grid.shape, not boxes)
    for affine in boxes:
        box = place_box(affine, grid.shape)
        room[box.window] |= box.inside.numpy()
        if not box.inside.any():
            yield "has a box that lies outside the scan"
        if _is_flat(affine, grid):
            yield "has a box on a single slice. Enclose the whole structure, since the rest is background"
    painted_ml, room_ml = (np.count_nonzero(mask) * grid.voxel_ml for mask in (painted, room))
    if boxes and painted_ml and (painted & ~grow(room, _LOOSE)).any():
        yield "is painted outside its boxes. A class with a box needs one around each of its structures"
    if high == 0 and (boxes or painted_ml):
        yield "is annotated, but the table of descriptors says that it is absent"
    if painted_ml > _ROUNDING * high:
        yield f"may have at most {high:g} mL, but {painted_ml:.3g} mL are painted"
    if low > _ROUNDING * room_ml:
        place = "its boxes hold" if boxes else "the scan has"
        yield f"must have at least {low:g} mL, but {place} {room_ml:.3g} mL"
    if range_of(supervision.bounds, "box_fill", channel)[0] * room_ml > _ROUNDING * high and boxes:
        yield f"cannot reach its box_fill with {high:g} mL in boxes of {room_ml:.3g} mL"
    if painted_ml and not boxes and not supervision.marked[0] and room_ml <= high < math.inf:
        yield f"may have {high:g} mL, which does not limit its seeds in a scan of {room_ml:.3g} mL"
    yield from _out_of_place(supervision, channel, boxes)


def _is_flat(affine: np.ndarray, grid: Grid) -> bool:
    voxels, mm = (np.linalg.norm(matrix[:3, :3], axis=0) for matrix in (affine, grid.affine @ affine))
    thinnest, middle, _ = np.argsort(mm)
    return bool(min(grid.shape) > 1 and voxels[thinnest] < 1.5 and mm[middle] > _FLAT * mm[thinnest])


def _out_of_place(supervision: Supervision, channel: int, boxes: Sequence[np.ndarray]) -> Iterator[str]:
    corners, place = corners_in(supervision.grid, Grid((1, 1, 1), np.eye(4))), "the scan"
    if boxes:
        corners = apply_affine(supervision.grid.affine, np.concatenate([box_corners(box) for box in boxes]))
        place = "its boxes"
    for axis, (first, last) in enumerate(zip(corners.min(0), corners.max(0), strict=True)):
        span = f"{place}, from {first:.1f} to {last:.1f} mm along {'RAS'[axis]}"
        least, most = range_of(supervision.bounds, "centroid", channel, axis)
        if least > last or most < first:
            yield f"has its centroid outside {span}. Positions are RAS coordinates, not LPS or voxel indices"
        if range_of(supervision.bounds, "spread", channel, axis)[0] > (last - first) / 2:
            yield f"has a spread that does not fit in {span}"
