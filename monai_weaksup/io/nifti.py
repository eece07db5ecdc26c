"""Reading and writing NIfTI files."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel.arrayproxy import ArrayProxy
from nibabel.filebasedimages import ImageFileError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from monai_weaksup.errors import InputError
from monai_weaksup.io.nifti_geometry import header_at, header_like, world_affine
from monai_weaksup.io.outputs import atomic_path
from monai_weaksup.io.scans import require_nifti_file, require_nifti_suffix
from monai_weaksup.io.volume import Grid, Volume

MAX_VOXELS = 2**31
"""The most values that one file may hold: four times a whole-body CT of 512x512x2048."""

# The fourth axis is time by the standard, yet it is where most tools look for probability maps.
# This intent name tells ours from a time series.
_CHANNELS_INTENT = b"channels"
# Labels that were stored with a scale factor come back slightly off their whole numbers.
_LABEL_TOLERANCE = 0.01


def read_grid(path: Path) -> Grid:
    """Read where a file's voxels lie, from its header alone.

    Raises:
        InputError: The file is missing, is not NIfTI, or has a header that describes no usable volume.
    """
    return _grid(_read_header(Path(path)))


def read_image(path: Path) -> Volume:
    """Read a scan as float32 `(C, X, Y, Z)`, with its scale factors applied. A 2D image has `Z = 1`.

    Raises:
        InputError: As `read_grid`, or the voxels are truncated, corrupt or not finite.
    """
    volume = _read_volume(Path(path), np.float32)
    _require_finite(path, volume.data)
    return Volume(np.ascontiguousarray(volume.data), volume.affine)


def read_labels(path: Path) -> Volume:
    """Read a label map as integers `(X, Y, Z)`, whichever type it is stored in.

    Raises:
        InputError: As `read_image`, or the file has several channels or fractional values.
    """
    volume = _read_volume(Path(path), None)
    if len(volume.data) > 1:
        raise InputError(f"{path} has {len(volume.data)} channels, but a label map has one.")
    labels = volume.data[0]
    if labels.dtype.kind == "f":
        labels = _whole_numbers(path, labels)
    return Volume(np.ascontiguousarray(labels, dtype=labels.dtype.newbyteorder("=")), volume.affine)


def write_volume(path: Path, volume: Volume, *, like: Path | None = None) -> None:
    """Write a volume atomically, replacing any file at `path`.

    Args:
        path: A `.nii` or `.nii.gz` file. Missing folders are created.
        volume: A label map `(X, Y, Z)`, stored in the smallest integer type that holds it, or floats
            `(C, X, Y, Z)`, stored as float32 with any channels on the fourth axis.
        like: The scan whose grid `volume` lies on. The output takes its shape and the geometry fields
            of its header, so that the two overlay in any viewer, but none of its text.

    Raises:
        InputError: `path` cannot be written, or `like` cannot be read.
        ValueError: `volume` does not have the shape of `like`.
    """
    require_nifti_suffix(Path(path))
    data: np.ndarray = volume.data.astype(_storage_type(volume.data), copy=False)
    channels = len(data) if data.ndim == 4 else 1
    shape = volume.grid.shape
    if like is None:
        header = header_at(volume.affine)
    else:
        source = _read_header(Path(like))
        if _grid(source).shape != shape:
            raise ValueError(f"The volume has shape {shape}, but {like} has {_grid(source).shape}.")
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
    with atomic_path(path) as temporary:
        image.to_filename(temporary)


@contextmanager
def _explain_failure(path: Path) -> Iterator[None]:
    try:
        with np.errstate(over="ignore", invalid="ignore"):  # What is not finite gets its own message.
            yield
    except PermissionError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit in this computer's memory.") from error
    except (
        OSError,
        EOFError,
        ValueError,
        OverflowError,
        zlib.error,
        ImageFileError,
        HeaderDataError,
    ) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{path} is truncated, corrupt or not NIfTI ({cause}).") from error


def _read_header(path: Path) -> nib.Nifti1Header:
    """Read a header, and refuse it unless it describes one volume of a sane size and geometry."""
    require_nifti_file(path)
    with _explain_failure(path):
        header = nib.load(path).header
        if not isinstance(header, nib.Nifti1Header):
            raise ImageFileError("it holds no voxel grid")
        affine = world_affine(header)
    shape = header.get_data_shape()
    size = "x".join(map(str, shape))
    if len(shape) < 2 or min(shape) < 1 or math.prod(shape[5:]) > 1:
        raise InputError(f"{path} has shape {size}, which is not a 2D or 3D image.")
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{path} declares {size} voxels, more than the limit of {MAX_VOXELS:,}.")
    if math.prod(shape[3:4]) > 1 and header["intent_name"] != _CHANNELS_INTENT:
        raise InputError(f"{path} is a time series of {shape[3]} volumes. Save each as a file of its own.")
    if header.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path} holds {header.get_value_label('datatype')} voxels, not real numbers.")
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path} has no usable geometry: its affine is singular or not finite.")
    return header


def _grid(header: nib.Nifti1Header) -> Grid:
    return Grid((*header.get_data_shape(), 1)[:3], world_affine(header))


def _read_volume(path: Path, dtype: type | None) -> Volume:
    header = _read_header(path)
    with _explain_failure(path), ImageOpener(str(path)) as stream:
        # nibabel blanks the scale factors and the data offset in the header of a loaded image.
        stored_header = type(header).from_fileobj(stream, check=False)
        # Some writers leave the offset at 0, which would turn the header's own bytes into voxels.
        stored_header.set_data_offset(stored_header.get_data_offset() or header.single_vox_offset)
        data = np.asarray(ArrayProxy(stream, stored_header, mmap=False), dtype=dtype)
        stream.read()  # gzip verifies its checksum only on reaching the end.
    grid = _grid(header)
    return Volume(np.moveaxis(data.reshape(*grid.shape, -1), -1, 0), grid.affine)


def _require_finite(path: Path, data: np.ndarray) -> None:
    if count := data.size - np.count_nonzero(np.isfinite(data)):
        raise InputError(f"{path} has NaN or infinite values in {count:,} of its voxels. Replace them.")


def _whole_numbers(path: Path, labels: np.ndarray) -> np.ndarray:
    _require_finite(path, labels)
    rounded = np.rint(labels)
    invalid = (np.abs(labels - rounded) > _LABEL_TOLERANCE) | (np.abs(rounded) >= 2**31)
    if invalid.any():
        raise InputError(
            f"{path} is not a label map: it has fractional or huge values, such as {labels[invalid][0]:g}. "
            "Is it an image, or was it resampled with interpolation?"
        )
    return rounded.astype(np.int32)


def _storage_type(data: np.ndarray) -> type:
    if data.dtype.kind == "f":
        return np.float32
    low, high = int(data.min()), int(data.max())
    fitting = (t for t in (np.uint8, np.int16, np.int32) if np.iinfo(t).min <= low <= high <= np.iinfo(t).max)
    return next(fitting, np.int64)
