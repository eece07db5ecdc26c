"""Reading scans, label maps and segmentations in any format."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io import itk, named_labels, nifti
from monai_weaksup.io.channels import channel_paths, stack_channels
from monai_weaksup.io.checks import fill_padding, whole_numbers
from monai_weaksup.io.dicom import segmentation as dicom_segmentation
from monai_weaksup.io.dicom import series
from monai_weaksup.io.formats import Format, require_format
from monai_weaksup.io.segments import Segmentation
from monai_weaksup.io.volume import Grid, Volume, c_ordered


class _VolumeReader(Protocol):
    def read_grid(self, path: Path) -> Grid: ...

    def read_volume(self, path: Path, dtype: type | None) -> Volume: ...


_VOLUME_READERS: dict[Format, _VolumeReader] = {
    Format.NIFTI: nifti,
    Format.NRRD: itk,
    Format.SLICER_SEGMENTATION: itk,
    Format.METAIMAGE: itk,
    Format.DICOM: series,
}
_NAMED_IN_HEADER = (Format.NIFTI, Format.SLICER_SEGMENTATION, Format.NRRD, Format.METAIMAGE)


def read_grid(path: Path) -> Grid:
    """Read where the voxels of a file or a DICOM folder lie, from its headers alone.

    Raises:
        InputError: The path is missing, is in no supported format, or describes no usable volume.
    """
    path = Path(path)
    if dicom_segmentation.is_segmentation(path):
        return dicom_segmentation.read_grid(path)
    return _reader(path).read_grid(path)


def read_image(path: Path, *, channels: Sequence[str] | None = None) -> Volume:
    """Read a scan as float32 `(C, X, Y, Z)`, with its scale factors applied. A 2D image has `Z = 1`.

    Args:
        path: A file or a DICOM folder. Of a scan with one per channel, the first.
        channels: How the names of those end, as in `find_scans`.

    Raises:
        InputError: As `read_channels`, or a channel is missing.
    """
    return read_channels(channel_paths(Path(path), channels))


def read_channels(paths: Sequence[Path]) -> Volume:
    """Read several images as the channels of one, on the first one's grid.

    NaN outside the field of view is padding, and becomes the channel's lowest value.

    Raises:
        InputError: As `read_grid`, the voxels are truncated, corrupt or not finite, or the images lie
            in different places.
    """
    volumes = []
    for path in paths:
        volume = _reader(path).read_volume(path, np.float32)
        volumes.append(replace(volume, data=np.require(c_ordered(volume.data), requirements="W")))
        for channel in volumes[-1].data:
            fill_padding(path, channel)
    return stack_channels(paths, volumes)


def read_labels(path: Path) -> Volume:
    """Read a label map as integers `(X, Y, Z)`, whichever type it is stored in.

    A segmentation is flattened to its segments' values, and 0 elsewhere.

    Raises:
        InputError: As `read_image`, or the file has several channels or fractional values.
    """
    path = Path(path)
    if segmentation := read_segmentation(path):
        return segmentation.flatten(lambda segment: segment.value)
    volume = _reader(path).read_volume(path, None)
    if len(volume.data) > 1:
        raise InputError(f"{path} has {len(volume.data)} channels, but a label map has one.")
    labels = whole_numbers(path, volume.data[0])
    return replace(volume, data=c_ordered(labels))


def read_segmentation(path: Path, *, scan: Grid | None = None) -> Segmentation | None:
    """Read a file that names its segments or labels, and return None for any other.

    Args:
        path: The file.
        scan: The grid of the scan that it was drawn on. It supplies the distance between slices where a
            DICOM SEG does not state it.

    Raises:
        InputError: The file is unreadable.
    """
    if require_format(path) in _NAMED_IN_HEADER:
        return named_labels.read_segmentation(path)
    if dicom_segmentation.is_segmentation(path):
        return dicom_segmentation.read_segmentation(path, scan)
    return None


def read_segment_names(path: Path) -> dict[int, str] | None:
    """Read each segment's name by its value from the header alone, or None if the file is no segmentation.

    Raises:
        InputError: The file is unreadable.
    """
    if require_format(path) in _NAMED_IN_HEADER:
        return named_labels.read_names(path)
    return dicom_segmentation.read_names(path) if dicom_segmentation.is_segmentation(path) else None


def _reader(path: Path) -> _VolumeReader:
    kind = require_format(path)
    if kind is Format.MARKUPS:
        raise InputError(f"{path} holds points, curves or boxes, but voxels are needed here.")
    return _VOLUME_READERS[kind]
