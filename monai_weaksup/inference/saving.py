"""The transform that writes a prediction to its file."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from monai.transforms import MapTransform

from monai_weaksup.errors import InputError
from monai_weaksup.inference.flags import flag_prediction
from monai_weaksup.inference.transforms import FILE_KEY, as_volume
from monai_weaksup.io import Format, require_format, require_writable, scan_name, write_labels, write_volume
from monai_weaksup.io.outputs import staging_folder
from monai_weaksup.io.receipts import (
    Output,
    fingerprint_model,
    folder_lock,
    rival_predictions,
    set_folder_owner,
)
from monai_weaksup.plan import Plan

BUNDLE_CLI = "the bundle CLI"

_SUFFIXES = {"nifti": ".nii.gz", "seg.nrrd": ".seg.nrrd", "dicom-seg": ".dcm"}


class SaveImageVolumed(MapTransform):
    """Write `pred` under its scan's name, and any `probabilities` as NIfTI in a folder of that name.

    Args:
        output_dir: The folder to write to.
        overwrite: Replace the predictions that it wrote before. One that was corrected since is kept.
        format: `"nifti"`, `"seg.nrrd"` for 3D Slicer, or `"dicom-seg"` for scans that are DICOM.
        plan: Names the classes, which every format but NIfTI needs. With it, flags become warnings.
        bundle_root: The model's folder. With it, the predictions of different models are kept apart.

    Raises:
        InputError: The format is unknown, or lacks the plan.
    """

    def __init__(
        self,
        output_dir: Path | str,
        overwrite: bool = False,
        format: str = "nifti",
        plan: Plan | None = None,
        bundle_root: Path | str | None = None,
    ) -> None:
        super().__init__("pred")
        if format not in _SUFFIXES:
            raise InputError(f"The format must be one of {', '.join(_SUFFIXES)}, but is '{format}'.")
        if format != "nifti" and plan is None:
            raise InputError(f"The format {format} holds the classes' names, so it needs `plan`.")
        self.output_dir, self.overwrite, self.format = Path(output_dir), overwrite, format
        self.plan, self._model = plan, fingerprint_model(Path(bundle_root)) if bundle_root else ""
        self.names = plan.classes.names_by_value if plan else {}

    def __call__(self, data: Mapping[str, Any]) -> Mapping[str, Any]:
        scan = Path(data["image"].meta[FILE_KEY])
        paths = self.paths_for(scan, probabilities=True)
        outputs = {key: Output(path, BUNDLE_CLI, folder=self.output_dir) for key, path in paths.items()}
        if is_corrected(outputs["pred"]):
            warnings.warn(f"{paths['pred']} was corrected after it was predicted, and is kept.", stacklevel=2)
            return data
        for key, output in outputs.items():
            if key in data or output.receipt:  # Earlier probabilities must not outlive their label map.
                output.require_replaceable(self.overwrite)
        with staging_folder(paths["pred"]) as folder:
            staged = self.stage(data, {key: path for key, path in paths.items() if key in data}, folder)
            with folder_lock(self.output_dir):
                self._take_folder(paths["pred"])
                if outputs["probabilities"].receipt:
                    outputs["probabilities"].require_untouched()
                    paths["probabilities"].unlink(missing_ok=True)
                for key, path in staged.items():
                    outputs[key].put(path, model=self._model)
        if self.plan:
            for flag in flag_prediction(as_volume(data["image"]), as_volume(data["pred"][0]), self.plan):
                warnings.warn(f"{scan_name(scan)}: {flag}", stacklevel=2)
        return data

    def _take_folder(self, mask: Path) -> None:
        if not self._model:
            return
        if kept := set(rival_predictions(self.output_dir, self._model, overwrite=self.overwrite)) - {mask}:
            warnings.warn(
                f"{self.output_dir} also holds another model's predictions, such as {min(kept).name}. They "
                "stay, unless their scans are among this call's.",
                stacklevel=3,
            )
        set_folder_owner(self.output_dir, self._model)

    def stage(self, data: Mapping[str, Any], paths: Mapping[str, Path], folder: Path) -> dict[str, Path]:
        """Write the outputs that have a path into a temporary folder, and return where each of them is."""
        scan = Path(data["image"].meta[FILE_KEY])
        staged = {key: folder / key / path.name for key, path in paths.items()}
        if "pred" in staged:
            write_labels(staged["pred"], as_volume(data["pred"][0]), like=scan, names=self.names)
        if "probabilities" in staged:
            write_volume(staged["probabilities"], as_volume(data["probabilities"]), like=scan)
        return staged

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


def is_corrected(prediction: Output) -> bool:
    """Tell whether a prediction was edited, or replaced by what `complete` made of strokes."""
    return prediction.is_edited or (
        prediction.receipt is not None and prediction.receipt.command == "complete"
    )


def _file_name(scan: Path, format: str) -> str:
    keeps_name = format == "nifti" and require_format(scan) is Format.NIFTI
    return scan.name if keeps_name else scan_name(scan) + _SUFFIXES[format]
