"""The one place that decides where a NIfTI header puts its voxels."""

from __future__ import annotations

import numpy as np
from nibabel.affines import voxel_sizes
from nibabel.nifti1 import Nifti1Header

_GEOMETRY_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z"),
    *("pixdim", "xyzt_units"),
)
_SPACE_UNIT_BITS = 0b111
_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # Metres and micrometres. Files that state no unit are in mm.


def world_affine(header: Nifti1Header) -> np.ndarray:
    """Return the matrix from voxel indices to RAS coordinates in mm.

    The sform is preferred to the qform. An sform whose voxel sizes contradict `pixdim` yields to the
    qform or, without one, is rescaled to `pixdim`. A `pixdim` of all ones is what writers leave when
    they set none, so it contradicts nothing. A header with neither form is placed as ITK places it,
    so that annotations made in 3D Slicer or ITK-SNAP line up.
    """
    pixdim = header["pixdim"][1:4].astype(float)
    sform = header.get_sform()
    sizes = voxel_sizes(sform)
    has_sform = header["sform_code"] > 0 and np.all(sizes > 0)
    if has_sform and (np.allclose(sizes, pixdim, rtol=1e-3, atol=0) or np.all(pixdim == 1)):
        affine = sform
    elif header["qform_code"] > 0:
        affine = header.get_qform()
    elif has_sform:
        affine = sform @ np.diag([*pixdim / sizes, 1])
    else:
        affine = np.diag([*pixdim * (-1, -1, 1), 1])
    affine[:3] *= _MM_PER_UNIT.get(int(header["xyzt_units"]) & _SPACE_UNIT_BITS, 1.0)
    return affine


def header_at(affine: np.ndarray) -> Nifti1Header:
    """Return a blank header whose qform, sform and `pixdim` all describe `affine`."""
    header = Nifti1Header()
    header.set_qform(affine, code="scanner")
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
