"""NRRD and MetaImage files, through the library that 3D Slicer and ITK-SNAP read them with."""

from __future__ import annotations

import math
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io.checks import explain_failure, refuse_time_series, require_sane_header
from monai_weaksup.io.itk_header import is_metaimage, read_text_header, state_unit
from monai_weaksup.io.units import mm_per_unit
from monai_weaksup.io.volume import LPS_TO_RAS, Grid, Volume, disputed_grid

if TYPE_CHECKING:
    from SimpleITK import ImageFileReader

# Slicer's sequences, multi-volumes and diffusion scans are stored like channels, but for these keys.
_SERIES_KEY = re.compile(r"axis \d index type|MultiVolume\.NumberOfFrames|DWMRI_b-value")
# Only Slicer's earliest segmentations have this key. Their first voxel is not at their origin.
_EARLY_EXTENT = "Segmentation_Extent"
_EXTENT_OFFSET = "Segmentation_ReferenceImageExtentOffset"


def read_grid(path: Path) -> Grid:
    """Read where the voxels lie."""
    reader = _open(path)
    _require_voxels(path, reader, verify=False)
    return _grid(path, reader)


def read_unit(path: Path) -> str:
    """Read the unit of the lengths in a header."""
    with _explain_failure(path):
        units = read_text_header(path).units[:3]
        if len(set(map(mm_per_unit, units))) > 1:
            raise InputError(f"{path} has axes in different units ({', '.join(units)}). Save it in mm.")
    return units[0] if units else "mm"


def read_fields(path: Path) -> dict[str, str]:
    """Read the header's keys and values."""
    reader = _open(path)
    return {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}


def read_volume(path: Path, dtype: type | None) -> Volume:
    """Read `(C, X, Y, Z)`, as `dtype` or else as stored."""
    import SimpleITK

    reader = _open(path)
    grid = _grid(path, reader)
    # ITK returns garbage where a MetaImage fails to inflate.
    _require_voxels(path, reader, verify=is_metaimage(path))
    with _explain_failure(path):
        data = np.asarray(SimpleITK.GetArrayFromImage(reader.Execute()), dtype)
    if reader.GetNumberOfComponents() == 1:  # Early segmentations have their layers on a fourth axis.
        return Volume(data.reshape(-1, *grid.shape[::-1]).transpose(0, 3, 2, 1), grid.affine, grid.shown_at)
    return Volume(data.reshape(*grid.shape[::-1], -1).T, grid.affine, grid.shown_at)


def write_volume(
    path: Path, volume: Volume, fields: Mapping[str, str] | None = None, unit: str = "mm"
) -> None:
    """Write a volume whose affine is in `unit`, with compression, and with `fields` in its header."""
    import SimpleITK

    data = volume.data.reshape(-1, *volume.grid.shape)
    image = SimpleITK.GetImageFromArray(data.T if len(data) > 1 else data[0].T, isVector=len(data) > 1)
    affine, spacing = LPS_TO_RAS @ volume.affine, volume.grid.spacing
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    for key, value in (fields or {}).items():
        image.SetMetaData(key, value)
    try:
        SimpleITK.WriteImage(image, str(path), useCompression=True, imageIO=_image_io(path))
    except RuntimeError as error:
        raise OSError(_cause(error)) from error
    if mm_per_unit(unit) != 1:
        state_unit(path, unit)


def detached_data(path: Path) -> list[Path]:
    """Return the file that holds the voxels of a `.nhdr` or `.mhd` header. Other files have none."""
    if path.suffix.lower() not in {".nhdr", ".mhd"}:
        return []
    with _explain_failure(path):
        return read_text_header(path).detached_data


def _image_io(path: Path) -> str:
    return "MetaImageIO" if is_metaimage(path) else "NrrdImageIO"


def _cause(error: RuntimeError) -> str:
    """Return the last line of ITK's message. The others tell where in its source it was raised."""
    return re.sub(r"^(\[nrrd\] |.*\(0x\w+\): )", "", str(error).strip().splitlines()[-1])


def _require_voxels(path: Path, reader: ImageFileReader, *, verify: bool) -> None:
    import SimpleITK

    bytes_each = SimpleITK.Image([1, 1], reader.GetPixelID()).GetSizeOfPixelComponent()
    count = math.prod(reader.GetSize()) * reader.GetNumberOfComponents()
    with _explain_failure(path):
        read_text_header(path).require_voxels(count, bytes_each, verify=verify)


@contextmanager
def _explain_failure(path: Path) -> Iterator[None]:
    with explain_failure(path, "MetaImage" if is_metaimage(path) else "NRRD", zlib.error):
        try:
            yield
        except RuntimeError as error:
            if "number of domain axes" in str(error):
                refuse_time_series(path, "several")
            if re.search("bad_alloc|allocat", str(error)):
                raise MemoryError from error
            raise ValueError(_cause(error)) from error


def _open(path: Path) -> ImageFileReader:
    """Read a header, and refuse it unless it describes one volume of a sane size and geometry."""
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(_image_io(path))
    reader.SetFileName(str(path))
    with _explain_failure(path):
        read_text_header(path)  # ITK would read a header of any size.
        reader.ReadImageInformation()
        affine = _affine(reader)
    shape, channels = reader.GetSize(), reader.GetNumberOfComponents()
    require_sane_header(path, (*shape, channels) if channels > 1 else shape, affine)
    is_series = any(map(_SERIES_KEY.fullmatch, reader.GetMetaDataKeys()))
    volumes = math.prod(shape[3:]) * (channels if is_series else 1)
    if volumes > 1 and not reader.HasMetaDataKey(_EARLY_EXTENT):
        refuse_time_series(path, volumes)
    if reader.GetPixelID() in {SimpleITK.sitkComplexFloat32, SimpleITK.sitkComplexFloat64}:
        raise InputError(f"{path} holds complex voxels, not real numbers.")
    return reader


def _grid(path: Path, reader: ImageFileReader) -> Grid:
    """Return the grid in mm. ITK and its viewers take every unit for mm."""
    shown = _affine(reader)
    affine = np.diag([*[mm_per_unit(read_unit(path))] * 3, 1]) @ shown
    return disputed_grid((*reader.GetSize(), 1, 1)[:3], affine, [shown, affine])


def _affine(reader: ImageFileReader) -> np.ndarray:
    stored = reader.GetDimension()
    axes = min(stored, 3)
    affine = np.eye(4)
    affine[:axes, :axes] = (np.reshape(reader.GetDirection(), (stored, stored)) * reader.GetSpacing())[:3, :3]
    affine[:axes, 3] = reader.GetOrigin()[:3]
    if reader.HasMetaDataKey(_EARLY_EXTENT) and not reader.HasMetaDataKey(_EXTENT_OFFSET):
        first_voxel = np.array(reader.GetMetaData(_EARLY_EXTENT).split(), int).reshape(3, 2)[:, 0]
        affine[:3, 3] += affine[:3, :3] @ first_voxel
        if stored == 4:  # These name no space, and are in RAS.
            return affine
    return LPS_TO_RAS @ affine
