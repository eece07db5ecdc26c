"""Reading and writing NIfTI files."""

from __future__ import annotations

import json
import math
import zlib
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from monai_weaksup.errors import InputError
from monai_weaksup.io.checks import explain_failure, refuse_time_series, require_sane_header
from monai_weaksup.io.nifti_geometry import header_at, header_like, world_affine
from monai_weaksup.io.volume import Grid, Volume

# The fourth axis is time by the standard, yet it is where most tools look for probability maps.
# This intent name tells ours from a time series.
_CHANNELS_INTENT = b"channels"
_FAILURES = (zlib.error, ImageFileError, HeaderDataError)


def read_grid(path: Path) -> Grid:
    """Read where the voxels lie."""
    return _grid(_read_header(path))


def read_volume(path: Path, dtype: type | None) -> Volume:
    """Read `(C, X, Y, Z)` with the scale factors applied, as `dtype` or else as stored."""
    header = _read_header(path)
    with explain_failure(path, "NIfTI", *_FAILURES), ImageOpener(str(path)) as stream:
        # nibabel blanks the scale factors and the data offset in the header of a loaded image.
        stored_header = type(header).from_fileobj(stream, check=False)
        # Some writers leave the offset at 0, which would turn the header's own bytes into voxels.
        stored_header.set_data_offset(stored_header.get_data_offset() or header.single_vox_offset)
        data = np.asarray(ArrayProxy(stream, stored_header, mmap=False), dtype=dtype)
        stream.read()  # gzip verifies its checksum only on reaching the end.
    grid = _grid(header)
    return Volume(np.moveaxis(data.reshape(*grid.shape, -1), -1, 0), grid.affine)


def write_volume(path: Path, volume: Volume, like: Path | None) -> None:
    """Write a volume, with the geometry fields and trailing axes of the NIfTI file `like` if there is one."""
    data = volume.data
    channels = len(data) if data.ndim == 4 else 1
    shape = volume.grid.shape
    if like is None:
        header = header_at(volume.affine)
    else:
        source = _read_header(like)
        header = header_like(source)
        if channels == 1 and math.prod(source.get_data_shape()) == data.size:
            shape = source.get_data_shape()
    if channels > 1:
        header["intent_name"] = _CHANNELS_INTENT
    header.set_data_dtype(data.dtype)
    data = np.moveaxis(data, 0, -1) if channels > 1 else data.reshape(shape)
    image_type = nib.Nifti2Image if isinstance(header, nib.Nifti2Header) else nib.Nifti1Image
    image = image_type(data, None, header)
    image.header["pixdim"][:4] = header["pixdim"][:4]  # nibabel resets the slice thickness of a 2D image.
    image.to_filename(path)


def _read_header(path: Path) -> nib.Nifti1Header:
    """Read a header, and refuse it unless it describes one volume of a sane size and geometry."""
    with explain_failure(path, "NIfTI", *_FAILURES):
        header = nib.load(path).header
        if not isinstance(header, nib.Nifti1Header):
            raise ImageFileError("it holds no voxel grid")
        affine = world_affine(header)
    shape = header.get_data_shape()
    require_sane_header(path, shape, affine)
    volumes = math.prod(shape[3:4])
    if volumes > 1 and header["intent_name"] != _CHANNELS_INTENT and volumes != _declared_channels(path):
        refuse_time_series(path, volumes)
    if header.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path} holds {header.get_value_label('datatype')} voxels, not real numbers.")
    return header


def _grid(header: nib.Nifti1Header) -> Grid:
    return Grid((*header.get_data_shape(), 1)[:3], world_affine(header))


def _declared_channels(path: Path) -> int:
    """Count the modalities of the Decathlon task that a file is part of. Those fill the fourth axis."""
    try:
        return len(json.loads((path.absolute().parent.parent / "dataset.json").read_bytes())["modality"])
    except (OSError, ValueError, KeyError, TypeError):
        return 0
