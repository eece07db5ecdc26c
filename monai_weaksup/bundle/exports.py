"""A trained bundle as one file, for other programs. No file holds a path of the machine that wrote it."""

from __future__ import annotations

import warnings
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import torch
from monai.bundle import ckpt_export
from torch import Tensor

from monai_weaksup.bundle.files import METADATA, WEIGHTS, shared_files
from monai_weaksup.bundle.model import Model
from monai_weaksup.bundle.quiet import silenced
from monai_weaksup.errors import InputError

_ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_FREE_AXES = {0: "batch", 2: "x", 3: "y", 4: "z"}


def write_torchscript(model: Model, path: Path) -> None:
    """Write the network with the inference config and the metadata embedded, by MONAI's `ckpt_export`."""
    with TemporaryDirectory() as scratch, silenced(ckpt_export.__module__), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The TorchScript type system")  # It concerns the source of DynUNet.
        scripted = Path(scratch, path.name)
        ckpt_export(
            filepath=str(scripted),
            ckpt_file=str(model.root / WEIGHTS),
            meta_file=str(model.root / METADATA),
            config_file=str(model.root / "configs" / "inference.json"),
        )
        with ZipFile(scripted) as source, ZipFile(path, "w") as archive:
            for entry in source.infolist():
                if not entry.filename.endswith(".debug_pkl"):  # These name the source files.
                    archive.writestr(entry.filename, source.read(entry), entry.compress_type)


def run_torchscript(path: Path, images: Tensor) -> Tensor:
    """Return the logits of the network in such a file."""
    with path.open("rb") as stream:
        return torch.jit.load(stream, map_location="cpu")(images)


def write_onnx(model: Model, path: Path) -> None:
    """Write the network, for any batch size and any image size that is a multiple of the plan's divisor.

    Raises:
        InputError: The extra is not installed.
    """
    if not all(map(find_spec, _ONNX_PACKAGES)):
        raise InputError("Exporting to ONNX needs an extra. Run `pip install 'monai_weaksup[onnx]'`.")
    example = torch.zeros(
        2, len(model.plan.preprocessing.channels), *(2 * side for side in model.plan.network.divisor)
    )
    with silenced("torch.onnx"):
        program = torch.onnx.export(
            model.network,
            (example,),
            input_names=["image"],
            output_names=["pred"],
            dynamic_shapes=(_FREE_AXES,),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # These hold stack traces.
    program.save(path, external_data=False)


def run_onnx(path: Path, images: Tensor) -> Tensor:
    """Return the logits of the network in such a file, by ONNX Runtime."""
    from onnxruntime import InferenceSession

    session = InferenceSession(path, providers=["CPUExecutionProvider"])
    return torch.from_numpy(session.run(["pred"], {"image": images.numpy()})[0])


def write_zip(model: Model, path: Path) -> None:
    """Write the bundle's own files into a folder named like the archive, as the model zoo does."""
    with ZipFile(path, "w") as archive:
        for file in shared_files(model.root):
            name = Path(path.stem, file).as_posix()
            archive.writestr(ZipInfo(name), (model.root / file).read_bytes(), ZIP_DEFLATED)


def run_zip(path: Path, images: Tensor) -> Tensor:
    """Return the logits of the bundle in such a file."""
    with TemporaryDirectory() as scratch, ZipFile(path) as archive:
        archive.extractall(scratch)
        return Model(Path(scratch, path.stem), device="cpu").network(images)
