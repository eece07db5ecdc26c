"""Handing a trained model to other programs."""

from __future__ import annotations

import warnings
from pathlib import Path

import torch

from monai_weaksup.bundle import Model, exports
from monai_weaksup.bundle.files import check_format
from monai_weaksup.errors import InputError
from monai_weaksup.io.receipts import Output

_FORMATS = {
    ".ts": (exports.write_torchscript, exports.run_torchscript),
    ".onnx": (exports.write_onnx, exports.run_onnx),
    ".zip": (exports.write_zip, exports.run_zip),
}
_TOLERANCE = 1e-3


def export(model: Path | str, *, out: Path | str, overwrite: bool = False) -> float:
    """Write a trained model as one file, once that has been read back and gives the model's logits.

    Args:
        model: The folder of a trained bundle.
        out: A `.ts` file for TorchScript, a `.onnx` file, or a `.zip` of the bundle.
        overwrite: Replace an earlier export of that name.

    Returns:
        The largest difference between the logits of the two on random images, as a share of the largest.

    Raises:
        InputError: The model is unusable, the suffix is unknown, the file exists, or its logits differ.
            Or ONNX is asked of a model whose site needs corrections.
    """
    out = Path(out)
    if out.suffix.lower() not in _FORMATS:
        raise InputError(f"{out} cannot be written: its name must end in one of {', '.join(_FORMATS)}.")
    write, run = _FORMATS[out.suffix.lower()]
    check_format(Path(model))
    output = Output(out, "export").require_replaceable(overwrite)
    loaded = Model(model, device="cpu")
    if corrections := ", ".join(loaded.plan.corrections):
        problem = f"{model} was adapted to a site by corrections outside its network ({corrections})"
        if write is exports.write_onnx:
            raise InputError(f"{problem}, which ONNX cannot hold. Export it as .zip or .ts.")
        if write is exports.write_torchscript:
            warnings.warn(f"{problem}. Only the inferer of the config in {out} applies them.", stacklevel=2)
    # No writer sees this shape, so a file that is needlessly tied to one size fails the check.
    images = exports.example_images(loaded.plan, 1, (1, 3, 4))
    with output.writing() as staged, torch.no_grad():
        expected = loaded.network(images)
        write(loaded, staged)
        difference = float((run(staged, images) - expected).abs().max() / expected.abs().max())
        if not difference <= _TOLERANCE:
            raise InputError(f"{out} was not written: its logits differ from {model}'s by {difference:.1%}.")
    return difference
