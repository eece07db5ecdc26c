"""Hints about one scan that cannot all be true."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from nibabel.affines import apply_affine

from monai_weaksup.data.dataset.bounds import range_of
from monai_weaksup.data.grids import corners_in, grow
from monai_weaksup.io import Grid
from monai_weaksup.ops.boxes import box_corners, place_box

if TYPE_CHECKING:
    from monai_weaksup.data.annotations.supervision import Supervision

_ROUNDING = 1.25  # Resampling may change an annotated volume by this factor.
_LOOSE = 3  # Voxels by which a stroke may overshoot its box.
_FLAT = 5  # A box on one slice that is this many times as wide as it is thick was drawn in 2D.


def contradictions(hints: Supervision, channel: int) -> Iterator[str]:
    """Say why a class cannot be as its bounds, boxes and strokes describe it."""
    grid, (low, high) = hints.grid, hints.volume_ml(channel)
    boxes = [box.affine for box in hints.boxes if box.channel == channel]
    if not boxes and not any(bound.channel == channel for bound in hints.bounds):
        return
    painted, room = hints.annotation == channel, np.full(grid.shape, not boxes)
    for affine in boxes:
        box = place_box(affine, grid.shape)
        room[box.window] |= box.inside.numpy()
        if not box.inside.any():
            yield "has a box that lies outside the scan"
        if _is_flat(affine, grid):
            yield "has a box on a single slice. Enclose the whole structure, since the rest is background"
    painted_ml, room_ml = (np.count_nonzero(mask) * grid.voxel_ml for mask in (painted, room))
    if boxes and painted_ml and (painted & ~grow(room, np.full(3, _LOOSE))).any():
        yield "is painted outside its boxes. A class with a box needs one around each of its structures"
    if high == 0 and (boxes or painted_ml):
        yield "is annotated, but the table of descriptors says that it is absent"
    if painted_ml > _ROUNDING * high:
        yield f"may have at most {high:g} mL, but {painted_ml:.3g} mL are painted"
    if low > _ROUNDING * room_ml:
        place = "its boxes hold" if boxes else "the scan has"
        yield f"must have at least {low:g} mL, but {place} {room_ml:.3g} mL"
    if range_of(hints.bounds, "box_fill", channel)[0] * room_ml > _ROUNDING * high and boxes:
        yield f"cannot reach its box_fill with {high:g} mL in boxes of {room_ml:.3g} mL"
    if painted_ml and not boxes and not hints.marked[0] and room_ml <= high < math.inf:
        yield f"may have {high:g} mL, which does not limit its seeds in a scan of {room_ml:.3g} mL"
    yield from _out_of_place(hints, channel, boxes)


def _is_flat(affine: np.ndarray, grid: Grid) -> bool:
    voxels, mm = (np.linalg.norm(matrix[:3, :3], axis=0) for matrix in (affine, grid.affine @ affine))
    thinnest, middle, _ = np.argsort(mm)
    return bool(min(grid.shape) > 1 and voxels[thinnest] < 1.5 and mm[middle] > _FLAT * mm[thinnest])


def _out_of_place(hints: Supervision, channel: int, boxes: Sequence[np.ndarray]) -> Iterator[str]:
    corners, place = corners_in(hints.grid, Grid((1, 1, 1), np.eye(4))), "the scan"
    if boxes:
        corners = apply_affine(hints.grid.affine, np.concatenate([box_corners(box) for box in boxes]))
        place = "its boxes"
    for axis, (first, last) in enumerate(zip(corners.min(0), corners.max(0), strict=True)):
        span = f"{place}, from {first:.1f} to {last:.1f} mm along {'RAS'[axis]}"
        least, most = range_of(hints.bounds, "centroid", channel, axis)
        if least > last or most < first:
            yield f"has its centroid outside {span}. Positions are RAS coordinates, not LPS or voxel indices"
        if range_of(hints.bounds, "spread", channel, axis)[0] > (last - first) / 2:
            yield f"has a spread that does not fit in {span}"
