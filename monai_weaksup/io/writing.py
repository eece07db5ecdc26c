"""Writing volumes and named label maps, in the format that the suffix asks for."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io import itk, nifti, slicer_segmentation
from monai_weaksup.io.dicom.files import INSTALL_EXTRA
from monai_weaksup.io.formats import Format, require_format, split_suffix
from monai_weaksup.io.outputs import atomic_path
from monai_weaksup.io.reading import read_grid
from monai_weaksup.io.volume import Volume

_VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".mha")  # A header beside its voxels cannot be atomic.


def write_volume(path: Path, volume: Volume, *, like: Path | None = None) -> None:
    """Write a volume atomically, replacing any file at `path`.

    Args:
        path: A `.nii`, `.nii.gz`, `.nrrd` or `.mha` file. Missing folders are created.
        volume: A label map `(X, Y, Z)`, stored in the smallest integer type that holds it, or floats
            `(C, X, Y, Z)`, stored as float32 with any channels on the fourth axis.
        like: The scan whose grid `volume` lies on. NIfTI takes the shape and the geometry fields of a NIfTI
            scan's header, so that the two overlay in any viewer, but none of its text.

    Raises:
        InputError: `path` cannot be written, or `like` cannot be read.
        ValueError: `volume` does not have the shape of `like`.
    """
    path = Path(path)
    _require_suffix(path, _VOLUME_SUFFIXES)
    if like is not None:
        _require_shape(volume, like)
    with atomic_path(path) as temporary:
        if split_suffix(path)[1] is Format.NIFTI:
            is_nifti = like is not None and require_format(Path(like)) is Format.NIFTI
            nifti.write_volume(temporary, _compact(volume), like if is_nifti else None)
        else:
            shown, unit = _as_slicer_shows(_compact(volume), like)
            itk.write_volume(temporary, shown, unit=unit)


def write_labels(path: Path, volume: Volume, *, like: Path, names: Mapping[int, str]) -> None:
    """Write a label map atomically, with its classes' names and colours where the format has them.

    Args:
        path: A `.seg.nrrd` for 3D Slicer, a `.dcm` for DICOM SEG, or any file that `write_volume` takes.
        volume: Integers `(X, Y, Z)` on the grid of `like`. 0 is the background.
        like: The scan. A DICOM SEG joins its study and references its images, so it must be DICOM.
        names: The name of each value but 0. A class that `volume` lacks becomes an empty segment.

    Raises:
        InputError: As `require_writable`, `path` cannot be written, or `like` cannot be read.
        ValueError: `volume` does not have the shape of `like`, or has a value without a name.
    """
    path, like = Path(path), Path(like)
    require_writable(path, like=like)
    kind = split_suffix(path)[1]
    if kind not in {Format.SLICER_SEGMENTATION, Format.DICOM}:
        write_volume(path, volume, like=like)
        return
    _require_shape(volume, like)
    names = {int(value): name for value, name in sorted(names.items()) if value}
    if not (named := np.isin(volume.data, [0, *names])).all():
        raise ValueError(f"The volume has the value {volume.data[~named][0]}, but the names are {names}.")
    with atomic_path(path) as temporary:
        if kind is Format.DICOM:
            from monai_weaksup.io.dicom.export import write_segmentation

            write_segmentation(temporary, volume, like, names)
        else:
            shown, unit = _as_slicer_shows(_compact(volume), like)
            slicer_segmentation.write_segmentation(temporary, shown, names, unit)


def require_writable(path: Path, *, like: Path) -> None:
    """Check that `write_labels` can write this format for this scan, before the labels are computed.

    Raises:
        InputError: The suffix is unknown, or it is `.dcm` and the scan is not DICOM or highdicom is missing.
    """
    _require_suffix(path, (*_VOLUME_SUFFIXES, ".seg.nrrd", ".dcm"))
    if split_suffix(path)[1] is Format.DICOM:
        if require_format(like) is not Format.DICOM:
            raise InputError(f"{like} is not DICOM, so a DICOM SEG has no series to reference.")
        if find_spec("highdicom") is None:
            raise InputError(f"{path} cannot be written: DICOM SEG needs highdicom. Run `{INSTALL_EXTRA}`.")


def _require_suffix(path: Path, suffixes: tuple[str, ...]) -> None:
    if not path.name.lower().endswith(suffixes):
        raise InputError(f"{path} cannot be written: its name must end in one of {', '.join(suffixes)}.")


def _require_shape(volume: Volume, like: Path) -> None:
    if (shape := read_grid(like).shape) != volume.grid.shape:
        raise ValueError(f"The volume has shape {volume.grid.shape}, but {like} has {shape}.")


def _as_slicer_shows(volume: Volume, like: Path | None) -> tuple[Volume, str]:
    """Return a volume where 3D Slicer shows the scan `like`, and the unit of its affine."""
    if like is None:
        return volume, "mm"
    like = Path(like)
    is_itk = require_format(like) in {Format.NRRD, Format.SLICER_SEGMENTATION, Format.METAIMAGE}
    shown = Volume(volume.data, read_grid(like).to_slicer @ volume.affine)
    return shown, itk.read_unit(like) if is_itk else "mm"


def _compact(volume: Volume) -> Volume:
    """Convert to the type that is stored."""
    if volume.data.dtype.kind == "f":
        return Volume(volume.data.astype(np.float32, copy=False), volume.affine)
    low, high = int(volume.data.min()), int(volume.data.max())
    fitting = (t for t in (np.uint8, np.int16, np.int32) if np.iinfo(t).min <= low <= high <= np.iinfo(t).max)
    return Volume(volume.data.astype(next(fitting, np.int64), copy=False), volume.affine)
