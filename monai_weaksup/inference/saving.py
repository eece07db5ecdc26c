"""The transform that writes a prediction to its file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.transforms import MapTransform

from monai_weaksup.data.plan import Plan
from monai_weaksup.errors import InputError
from monai_weaksup.inference.transforms import FILE_KEY, as_volume
from monai_weaksup.io import (
    Format,
    refuse_existing,
    require_format,
    require_writable,
    scan_name,
    write_labels,
    write_volume,
)

_SUFFIXES = {"nifti": ".nii.gz", "seg.nrrd": ".seg.nrrd", "dicom-seg": ".dcm"}


class SaveImageVolumed(MapTransform):
    """Write `pred` under its scan's name, and any `probabilities` as NIfTI in a folder of that name.

    Args:
        output_dir: The folder to write to.
        overwrite: Replace existing predictions. A scan itself is never replaced.
        format: `"nifti"`, `"seg.nrrd"` for 3D Slicer, or `"dicom-seg"` for scans that are DICOM.
        plan: Names the classes, which every format but NIfTI needs.

    Raises:
        InputError: The format is unknown, or lacks the plan.
    """

    def __init__(
        self, output_dir: Path | str, overwrite: bool = False, format: str = "nifti", plan: Plan | None = None
    ) -> None:
        super().__init__("pred")
        if format not in _SUFFIXES:
            raise InputError(f"The format must be one of {', '.join(_SUFFIXES)}, but is '{format}'.")
        if format != "nifti" and plan is None:
            raise InputError(f"The format {format} holds the classes' names, so it needs `plan`.")
        self.output_dir, self.overwrite, self.format = Path(output_dir), overwrite, format
        self.names = dict(zip(plan.class_values, plan.class_names, strict=True)) if plan else {}

    def __call__(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        paths = self.paths_for(Path(data["image"].meta[FILE_KEY]), probabilities="probabilities" in data)
        refuse_existing(paths.values(), self.overwrite)
        self.write(data, paths)
        return data

    def write(self, data: Mapping[str, Any], paths: Mapping[str, Path]) -> None:
        """Write those outputs that have a path, replacing any file there."""
        scan = Path(data["image"].meta[FILE_KEY])
        if "pred" in paths:
            write_labels(paths["pred"], as_volume(data["pred"][0]), like=scan, names=self.names)
        if "probabilities" in paths:
            write_volume(paths["probabilities"], as_volume(data["probabilities"]), like=scan)

    def paths_for(self, scan: Path, *, probabilities: bool) -> dict[str, Path]:
        """Return where each output of `scan` goes.

        Raises:
            InputError: One of those files is the scan itself, or the scan does not allow the format.
        """
        paths = {"pred": self.output_dir / _file_name(scan, self.format)}
        if probabilities:
            paths["probabilities"] = self.output_dir / "probabilities" / _file_name(scan, "nifti")
        require_writable(paths["pred"], like=scan)
        if any(path.exists() and path.samefile(scan) for path in paths.values()):
            raise InputError(f"{scan} would be replaced by its own prediction. Choose another output folder.")
        return paths


def _file_name(scan: Path, format: str) -> str:
    keeps_name = format == "nifti" and require_format(scan) is Format.NIFTI
    return scan.name if keeps_name else scan_name(scan) + _SUFFIXES[format]
