"""Whether and where two grids meet."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine
from nibabel.orientations import aff2axcodes

from monai_weaksup.errors import InputError
from monai_weaksup.io import nifti
from monai_weaksup.io.dicom.segmentation import is_segmentation
from monai_weaksup.io.formats import Format, file_format
from monai_weaksup.io.volume import LPS_TO_RAS, Grid, Volume, same_placement

Crop = tuple[slice, ...]
"""A range of voxels along each axis."""


def voxel_transform(source: Grid, target: Grid) -> np.ndarray:
    """Return the 4x4 matrix from voxel coordinates of `source` to those of `target`."""
    return np.linalg.solve(target.affine, source.affine)


def corners_in(source: Grid, target: Grid) -> np.ndarray:
    """Return the eight outer corners of `source` in voxel coordinates of `target`, as `(8, 3)`."""
    corners = list(itertools.product(*[(-0.5, size - 0.5) for size in source.shape]))
    return apply_affine(voxel_transform(source, target), corners)


def overlap(source: Grid, target: Grid) -> Crop | None:
    """Return the box around the voxels of `target` that `source` reaches into, if there are any."""
    corners = corners_in(source, target) + 0.5
    start = np.maximum(np.floor(corners.min(axis=0)), 0).astype(int)
    stop = np.minimum(np.ceil(corners.max(axis=0)), target.shape).astype(int)
    return tuple(map(slice, start.tolist(), stop.tolist())) if np.all(start < stop) else None


def align(path: Path, volume: Volume, scan_path: Path, scan: Grid) -> Volume:
    """Return a volume in the world of a scan, on the voxels that the program that made it showed it on.

    That moves it only if programs disagree on where one of the two files lies. It then belongs to the
    placement of the scan whose box or whose voxels it shares, and else to that of 3D Slicer.

    Raises:
        InputError: It is not clear which placement it was made on, or as `require_same_place`.
    """
    shape = volume.grid.shape
    candidates = [
        Grid(shape, scan.affine @ np.linalg.solve(theirs, own))
        for own, theirs in itertools.product(volume.grid.placements, scan.placements)
    ]
    if len(candidates) == 1:
        require_same_place(path, volume.grid, scan_path, scan)
        return volume
    fitting = (
        [grid for grid in candidates if _fill_same_box(grid, scan)]
        or [grid for grid in candidates if _share_voxels(grid, scan)]
        or [grid for grid in candidates if overlap(grid, scan)]
        or candidates[:1]
    )
    is_clear = all(same_placement(shape, fitting[0].affine, grid.affine) for grid in fitting)
    if not is_clear and not _follows_first_placement(path, scan_path):
        fitting = [grid for grid in fitting if same_placement(shape, scan.affine, grid.affine)]
    if not fitting:
        raise InputError(
            f"It is not clear where {path} lies on {scan_path}. Programs place "
            f"{scan_path if scan.shown_at else path} differently, since its qform and sform disagree, its "
            "gantry was tilted or its unit is not mm. Save the mask uncropped, on the scan's own voxels."
        )
    require_same_place(path, fitting[0], scan_path, scan)
    return Volume(volume.data, fitting[0].affine)


def require_same_place(path: Path, grid: Grid, other_path: Path, other: Grid) -> None:
    """Refuse a volume that cannot belong to another file.

    Any crop, orientation or spacing is fine. But two files of one shape must fill the same box to
    within half a voxel, since otherwise one of them has almost surely lost its header.

    Raises:
        InputError: The grids do not overlap, have one shape in different places, or have one affine with
            swapped axes.
    """
    is_swapped = grid.shape != other.shape and sorted(grid.shape) == sorted(other.shape)
    if overlap(grid, other) is None:
        problem = f"does not overlap {other_path}"
    elif grid.shape == other.shape and not _fill_same_box(grid, other):
        problem = f"has the shape of {other_path} but another affine"
    elif is_swapped and same_placement(grid.shape, grid.affine, other.affine):
        problem = f"has the affine of {other_path} but its axes in another order"
    else:
        return
    raise InputError(
        f"{path} {problem}: {_describe(grid)}, against {_describe(other)}. "
        "Was it made for another scan, or saved without the scan's geometry?"
    )


def require_geometry(path: Path, grid: Grid, scan_path: Path, scan: Grid) -> None:
    """Refuse an annotation with the geometry that programs write when given none, unless its scan has it too.

    Raises:
        InputError: It would land on the scan by chance, mirrored or shifted.
    """
    unscaled = grid.affine / [*grid.spacing, 1]
    if not np.allclose(unscaled, np.eye(4)) and not np.allclose(unscaled, LPS_TO_RAS):
        return
    for affine in scan.placements:
        shown = Grid(scan.shape, affine)
        has_same_axes = np.allclose(unscaled[:3, :3], affine[:3, :3] / shown.spacing, atol=1e-3)
        coarser_voxel = np.maximum(grid.spacing / shown.spacing, 1)
        covers_scan = np.all(np.abs(corners_in(grid, shown) - corners_in(shown, shown)) < coarser_voxel)
        if same_placement(grid.shape, grid.affine, affine) or (has_same_axes and covers_scan):
            return
    raise InputError(
        f"{path} has lost its geometry: it has {_describe(grid)}, as programs write when given none, "
        f"but {scan_path} has {_describe(scan)}. Save it with the scan's affine."
    )


def _follows_first_placement(path: Path, scan_path: Path) -> bool:
    """Tell whether it is safe to assume that two files were placed as 3D Slicer places them."""
    if is_segmentation(path) or is_segmentation(scan_path):
        return True
    if scan_path.is_dir() or file_format(scan_path) is Format.DICOM:
        return False  # Slicer corrects for a tilted gantry, and other viewers do not.
    # ITK always writes a qform. nibabel, which prefers the sform, usually writes none.
    return all(nifti.has_qform(file) for file in (path, scan_path) if file_format(file) is Format.NIFTI)


def _fill_same_box(grid: Grid, other: Grid) -> bool:
    offsets = corners_in(grid, other)[:, None] - corners_in(other, other)
    return bool(np.all(np.abs(offsets).max(axis=2).min(axis=1) <= 0.5))


def _share_voxels(grid: Grid, other: Grid) -> bool:
    """Tell whether a grid is a crop of another, in any order and direction of its axes."""
    whole = np.rint(voxel_transform(grid, other))
    keeps_spacing = np.all((np.abs(whole[:3, :3]).sum(axis=0) == 1) | np.equal(grid.shape, 1))
    is_on_voxels = keeps_spacing and same_placement(grid.shape, grid.affine, other.affine @ whole)
    return bool(is_on_voxels and overlap(grid, other))


def _describe(grid: Grid) -> str:
    shape = "x".join(map(str, grid.shape))
    spacing = "x".join(f"{size:.4g}" for size in grid.spacing)
    origin = ", ".join(f"{coordinate:.1f}" for coordinate in grid.affine[:3, 3])
    return f"{shape} voxels of {spacing} mm, {''.join(map(str, aff2axcodes(grid.affine)))}, at ({origin})"
