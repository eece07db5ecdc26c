"""Reading and writing NIfTI files."""

from __future__ import annotations

import io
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
from monai_weaksup.io.documents import MAX_TEXT_BYTES, read_json
from monai_weaksup.io.nifti_geometry import header_at, header_like, world_grid
from monai_weaksup.io.sizes import is_suspiciously_small, read_chunks, require_inflated_size, require_stored
from monai_weaksup.io.volume import Grid, Volume

# The fourth axis is time by the standard, yet it is where most tools look for probability maps.
# This intent name tells ours from a time series.
_CHANNELS_INTENT = b"channels"
_TEXT_EXTENSIONS = (0, 6, 30)  # The codes for unspecified, comment and Caret.
_FAILURES = (zlib.error, ImageFileError, HeaderDataError)


def read_grid(path: Path) -> Grid:
    """Read where the voxels lie."""
    header = _read_header(path)
    _require_voxels(path, header)
    return world_grid(header)


def has_qform(path: Path) -> bool:
    """Tell whether a file states a qform."""
    return bool(_read_header(path)["qform_code"] > 0)


def read_extensions(path: Path) -> list[str]:
    """Read the text in a header's extensions."""
    extensions = (each for each in _read_header(path).extensions if each.get_code() in _TEXT_EXTENSIONS)
    return [extension.get_content().decode(errors="replace") for extension in extensions]


def read_volume(path: Path, dtype: type | None) -> Volume:
    """Read `(C, X, Y, Z)` with the scale factors applied, as `dtype` or else as stored."""
    header = _read_header(path)
    _require_voxels(path, header)
    with explain_failure(path, "NIfTI", *_FAILURES), ImageOpener(str(path)) as stream:
        data = np.asarray(ArrayProxy(stream, header, mmap=False), dtype=dtype)
        if _is_compressed(path):  # gzip verifies its checksum only on reaching the end.
            require_inflated_size(read_chunks(stream.read), 0)
    grid = world_grid(header)
    return Volume(np.moveaxis(data.reshape(*grid.shape, -1), -1, 0), grid.affine, grid.shown_at)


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
        header = _parse_header(path)
        affine = world_grid(header).affine
    shape = header.get_data_shape()
    require_sane_header(path, shape, affine)
    volumes = math.prod(shape[3:4])
    if volumes > 1 and header["intent_name"] != _CHANNELS_INTENT and volumes != _declared_channels(path):
        refuse_time_series(path, volumes)
    if header.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path} holds {header.get_value_label('datatype')} voxels, not real numbers.")
    return header


def _parse_header(path: Path) -> nib.Nifti1Header:
    """Parse what precedes the voxels. `nibabel.load` would read extensions of any size."""
    with ImageOpener(str(path)) as stream:
        start = stream.read(nib.Nifti2Header.sizeof_hdr)
        kind = nib.Nifti2Header if nib.Nifti2Header.may_contain_header(start) else nib.Nifti1Header
        if not kind.may_contain_header(start):
            raise ImageFileError("it has no NIfTI header")
        # Some writers leave the offset at 0, which would turn the header's own bytes into voxels.
        offset = kind(start[: kind.sizeof_hdr], check=False).get_data_offset() or kind.single_vox_offset
        if not 0 < offset <= MAX_TEXT_BYTES:
            raise ValueError(f"its header is larger than the limit of {MAX_TEXT_BYTES // 2**20} MB")
        stream.seek(0)
        header = kind.from_fileobj(io.BytesIO(stream.read(offset)))
    header.set_data_offset(offset)
    return header


def _require_voxels(path: Path, header: nib.Nifti1Header) -> None:
    voxel_bytes = math.prod(header.get_data_shape()) * header.get_data_dtype().itemsize
    declared, stored = header.get_data_offset() + voxel_bytes, path.stat().st_size
    with explain_failure(path, "NIfTI", *_FAILURES):
        require_stored(declared, stored, compressed=_is_compressed(path))
        if is_suspiciously_small(declared, stored):
            with ImageOpener(str(path)) as stream:
                require_inflated_size(read_chunks(stream.read), declared)


def _is_compressed(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def _declared_channels(path: Path) -> int:
    """Count the modalities of the Decathlon task that a file is part of. Those fill the fourth axis."""
    try:
        return len(read_json(path.absolute().parent.parent / "dataset.json")["modality"])
    except (OSError, ValueError, KeyError, TypeError):
        return 0
