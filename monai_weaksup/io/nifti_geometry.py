"""The one place that decides where a NIfTI header puts its voxels."""

from __future__ import annotations

import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.nifti1 import Nifti1Header

from monai_weaksup.io.volume import Grid, disputed_grid, same_placement, without_shear

_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
    *("pixdim", "xyzt_units"),
)
_SPACE_UNIT_BITS = 0b111
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # Metres and micrometres. Files that state no unit are in mm.
_SCANNER_CODE = 1
_ITK_SHEAR_TOLERANCE = 1e-4


def world_grid(header: Nifti1Header) -> Grid:
    """Return where the voxels lie, which as a rule is where ITK, and so 3D Slicer and ITK-SNAP, show them.

    The sform is believed instead where it says what ITK cannot show, such as the shear of a tilted gantry,
    or where `pixdim` is all ones, which is what writers leave when they set none.
    """
    shape = (*header.get_data_shape(), 1, 1)[:3]
    pixdim = header["pixdim"][1:4].astype(float)
    sform, qform = header.get_sform(), _qform(header)
    sizes = voxel_sizes(sform)
    to_mm = np.diag([*[_MM_PER_UNIT.get(int(header["xyzt_units"]) & _SPACE_UNIT_BITS, 1.0)] * 3, 1])
    if not (header["sform_code"] > 0 and np.all(sizes > 0)):
        return Grid(shape, to_mm @ (np.diag([*pixdim * (-1, -1, 1), 1]) if qform is None else qform))

    is_preferred = qform is None or header["sform_code"] == _SCANNER_CODE
    if qform is None or (is_preferred and not _is_sheared(sform)):
        shown = sform @ np.diag([*pixdim / sizes, 1])
    else:
        shown = qform
    if np.allclose(sizes, pixdim, rtol=1e-3, atol=0):
        is_believed = is_preferred or same_placement(shape, shown, sform)
    else:
        is_believed = np.all(pixdim == 1)
    return disputed_grid(shape, to_mm @ (sform if is_believed else shown), [to_mm @ shown, to_mm @ sform])


def _qform(header: Nifti1Header) -> np.ndarray | None:
    """Return the qform if there is one. A rounded quaternion may be too long, which nibabel refuses."""
    if header["qform_code"] <= 0:
        return None
    header = header.copy()
    fields = ("quatern_b", "quatern_c", "quatern_d")
    length = max(float(np.linalg.norm([header[field] for field in fields])), 1)
    for field in fields:
        header[field] = header[field] / length
    return header.get_qform()


def _is_sheared(affine: np.ndarray) -> bool:
    axes = affine[:3, :3] / voxel_sizes(affine)
    return not np.allclose(axes @ axes.T, np.eye(3), rtol=0, atol=_ITK_SHEAR_TOLERANCE)


def header_at(affine: np.ndarray) -> Nifti1Header:
    """Return a blank header whose qform, sform and `pixdim` all describe `affine`.

    A qform cannot hold a shear, so it says where ITK shows a series from a tilted gantry.
    """
    header = Nifti1Header()
    header.set_qform(without_shear(affine), code="scanner")
    header.set_sform(affine, code="scanner")
    header.set_xyzt_units("mm")
    return header


def header_like(source: Nifti1Header) -> Nifti1Header:
    """Return a blank header with the geometry of `source`, contradictions included.

    Whichever field a viewer believes, it then places both files alike. Free text and extensions,
    which may identify a patient, are left behind.
    """
    header = type(source)()
    for field in _GEOMETRY_FIELDS:
        header[field] = source[field]
    return header
