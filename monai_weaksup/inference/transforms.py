"""The dictionary transforms between a scan's file and its prediction's file.

MONAI Deploy brings its own reader and writer, and removes the transforms whose names contain `LoadImage` or
`SaveImage`. So reading and writing are steps of their own, named to match. It passes dictionaries only to
a `MapTransform`.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

from monai_weaksup.data.layout import Layout
from monai_weaksup.data.plan import Plan
from monai_weaksup.data.store import prepare_image
from monai_weaksup.errors import InputError
from monai_weaksup.inference.islands import drop_islands
from monai_weaksup.io import (
    Format,
    Grid,
    Volume,
    read_image,
    refuse_existing,
    require_format,
    require_writable,
    scan_name,
    write_labels,
    write_volume,
)

_FILE = "filename_or_obj"
_SUFFIXES = {"nifti": ".nii.gz", "seg.nrrd": ".seg.nrrd", "dicom-seg": ".dcm"}


class LoadImageVolumed(MapTransform):
    """Replace the path under `image` with the scan, `(C, X, Y, Z)`, read exactly as training reads it.

    Args:
        channels: How the names of a scan's files end, if it has one per channel. The path is the first.
            None recognises nnU-Net's `_0000`, `_0001` and so on.
    """

    def __init__(self, channels: Sequence[str] | None = None) -> None:
        super().__init__("image")
        self.channels = channels

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan = read_image(Path(data["image"]), channels=self.channels)
        meta = {_FILE: str(data["image"])}
        return {**data, "image": MetaTensor(scan.data, affine=torch.from_numpy(scan.affine), meta=meta)}


class PrepareImaged(MapTransform):
    """Reorient, resample and normalise `image`, a `MetaTensor` with or without a channel axis.

    The scan's own grid is kept in the result's metadata, for `RestoreLabelsd`.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__("image")
        self.plan = plan

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        scan = Volume(image.as_tensor().float().reshape(-1, *image.shape[-3:]).numpy(), image.affine.numpy())
        name = image.meta.get(_FILE, "The scan")
        prepared, layout = prepare_image(scan, self.plan, name)
        meta = {_FILE: name, "scan_shape": np.array(scan.grid.shape), "scan_affine": scan.affine}
        return {**data, "image": MetaTensor(prepared, affine=torch.from_numpy(layout.grid.affine), meta=meta)}


class RestoreLabelsd(MapTransform):
    """Turn the logits under `pred` into a label map `(1, X, Y, Z)` of class values on the scan's own grid.

    Probabilities are resampled and the most likely class is taken a slab at a time. Logits in half
    precision, as those of a large volume are, are overwritten on the way, to spare a copy.

    Args:
        plan: The plan that prepared `image`.
        probabilities: Also return them, `(K, X, Y, Z)`, under `probabilities`.
    """

    def __init__(self, plan: Plan, probabilities: bool = False) -> None:
        super().__init__("pred")
        self.plan, self.probabilities = plan, probabilities

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        meta = data["image"].meta
        scan = Grid(tuple(meta["scan_shape"].tolist()), np.asarray(meta["scan_affine"], float))
        layout = Layout.of(scan, self.plan)
        logits = data["pred"].as_subclass(torch.Tensor).cpu()
        if logits.dtype != torch.float16:
            logits = logits.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        drop_islands(logits, self.plan.single_structures, layout.grid)
        for plane in logits.unbind(1):
            plane.copy_(plane.softmax(0))
        values = torch.tensor(self.plan.class_values)
        values = values.to(torch.uint8 if values.max() < 256 else torch.int32)

        # Filled in place, since small results kept between large temporaries fragment the heap by gigabytes.
        shape = [scan.shape[axis] for axis in layout.order]
        outputs = {"pred": values.new_empty(1, *shape)}
        if self.probabilities:
            outputs["probabilities"] = torch.empty(len(logits), *shape)
        end = 0
        for slab in layout.restore_slabs(logits):
            start, end = end, end + slab.shape[1]
            outputs["pred"][0, start:end] = values[slab.max(0).indices]
            if self.probabilities:
                outputs["probabilities"][:, start:end] = slab
        affine = torch.from_numpy(scan.affine)
        restored = {key: layout.restore_axes(value) for key, value in outputs.items()}
        return {**data, **{key: MetaTensor(value, affine=affine) for key, value in restored.items()}}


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
        paths = self.paths_for(Path(data["image"].meta[_FILE]), probabilities="probabilities" in data)
        refuse_existing(paths.values(), self.overwrite)
        self.write(data, paths)
        return data

    def write(self, data: Mapping[str, Any], paths: Mapping[str, Path]) -> None:
        """Write those outputs that have a path, replacing any file there."""
        scan = Path(data["image"].meta[_FILE])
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


def as_volume(tensor: MetaTensor) -> Volume:
    """Return a tensor's values with its affine, without a copy if it is on the CPU."""
    return Volume(tensor.numpy(), tensor.affine.numpy())


def _file_name(scan: Path, format: str) -> str:
    keeps_name = format == "nifti" and require_format(scan) is Format.NIFTI
    return scan.name if keeps_name else scan_name(scan) + _SUFFIXES[format]
