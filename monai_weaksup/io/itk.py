"""NRRD and MetaImage files, through the library that 3D Slicer and ITK-SNAP read them with."""

from __future__ import annotations

import itertools
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io.checks import explain_failure, refuse_time_series, require_sane_header
from monai_weaksup.io.formats import Format, split_suffix
from monai_weaksup.io.volume import LPS_TO_RAS, Grid, Volume

if TYPE_CHECKING:
    from SimpleITK import ImageFileReader

# Slicer's sequences, multi-volumes and diffusion scans are stored like channels, but for these keys.
_SERIES_KEY = re.compile(r"axis \d index type|MultiVolume\.NumberOfFrames|DWMRI_b-value")
_DATA_FILE = re.compile(rb"^(?:ElementDataFile *=|data ?file:) *(.+?)\s*$", re.MULTILINE)


def read_grid(path: Path) -> Grid:
    """Read where the voxels lie."""
    return _grid(_open(path))


def read_fields(path: Path) -> dict[str, str]:
    """Read the header's keys and values."""
    reader = _open(path)
    return {key: reader.GetMetaData(key) for key in reader.GetMetaDataKeys()}


def read_volume(path: Path, dtype: type | None) -> Volume:
    """Read `(C, X, Y, Z)`, as `dtype` or else as stored."""
    import SimpleITK

    reader = _open(path)
    grid = _grid(reader)
    with _explain_failure(path):
        if split_suffix(path)[1] is Format.METAIMAGE:
            _verify_checksum(path)
        data = np.asarray(SimpleITK.GetArrayFromImage(reader.Execute()), dtype)
    return Volume(data.reshape(*grid.shape[::-1], -1).T, grid.affine)


def write_volume(path: Path, volume: Volume, fields: Mapping[str, str] | None = None) -> None:
    """Write a volume with compression, and with `fields` in its header."""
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


def detached_data(path: Path) -> list[Path]:
    """Return the file that holds the voxels of a `.nhdr` or `.mhd` header. Other files have none."""
    if path.suffix.lower() not in {".nhdr", ".mhd"}:
        return []
    with _explain_failure(path):
        files = [path.parent / os.fsdecode(name) for name in _DATA_FILE.findall(path.read_bytes())]
    return [file for file in files if file.is_file()]


def _image_io(path: Path) -> str:
    return "MetaImageIO" if split_suffix(path)[1] is Format.METAIMAGE else "NrrdImageIO"


def _cause(error: RuntimeError) -> str:
    """Return the last line of ITK's message. The others tell where in its source it was raised."""
    return re.sub(r"^(\[nrrd\] |.*\(0x\w+\): )", "", str(error).strip().splitlines()[-1])


def _verify_checksum(path: Path) -> None:
    """Inflate a MetaImage's voxels if they are compressed. ITK returns garbage where that fails."""
    with path.open("rb") as file:
        header = b"".join(itertools.takewhile(lambda line: not _DATA_FILE.match(line), file))
        if re.search(rb"^CompressedData *= *[Tt1]", header, re.MULTILINE):
            packed = b"".join(map(Path.read_bytes, detached_data(path))) or file.read()
            zlib.decompress(packed, wbits=32 + zlib.MAX_WBITS)  # With a zlib or a gzip header.


@contextmanager
def _explain_failure(path: Path) -> Iterator[None]:
    with explain_failure(
        path, "MetaImage" if split_suffix(path)[1] is Format.METAIMAGE else "NRRD", zlib.error
    ):
        try:
            yield
        except RuntimeError as error:
            if "number of domain axes" in str(error):
                refuse_time_series(path, "several")
            raise ValueError(_cause(error)) from error


def _open(path: Path) -> ImageFileReader:
    """Read a header, and refuse it unless it describes one volume of a sane size and geometry."""
    import SimpleITK

    reader = SimpleITK.ImageFileReader()
    reader.SetImageIO(_image_io(path))
    reader.SetFileName(str(path))
    with _explain_failure(path):
        reader.ReadImageInformation()
    shape, channels = reader.GetSize(), reader.GetNumberOfComponents()
    require_sane_header(path, (*shape, channels) if channels > 1 else shape, _grid(reader).affine)
    is_series = any(map(_SERIES_KEY.fullmatch, reader.GetMetaDataKeys()))
    if (volumes := math.prod(shape[3:]) * (channels if is_series else 1)) > 1:
        refuse_time_series(path, volumes)
    if reader.GetPixelID() in {SimpleITK.sitkComplexFloat32, SimpleITK.sitkComplexFloat64}:
        raise InputError(f"{path} holds complex voxels, not real numbers.")
    return reader


def _grid(reader: ImageFileReader) -> Grid:
    stored = reader.GetDimension()
    axes = min(stored, 3)
    affine = np.eye(4)
    affine[:axes, :axes] = (np.reshape(reader.GetDirection(), (stored, stored)) * reader.GetSpacing())[:3, :3]
    affine[:axes, 3] = reader.GetOrigin()[:3]
    return Grid((*reader.GetSize(), 1, 1)[:3], LPS_TO_RAS @ affine)
