"""A trained bundle as one file, for other programs. No file holds a path of the machine that wrote it."""

from __future__ import annotations

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import numpy as np
import torch
from monai.data import save_net_with_metadata
from torch import Tensor, nn

from monai_weaksup.bundle.files import FORMAT_VERSION, METADATA, shared_files
from monai_weaksup.bundle.migration import migrate
from monai_weaksup.bundle.model import Model
from monai_weaksup.errors import InputError
from monai_weaksup.inference import PrototypeNetwork
from monai_weaksup.io import read_json
from monai_weaksup.plan import Plan

_ONNX_PACKAGES = ("onnx", "onnxscript", "onnxruntime")


def example_images(plan: Plan, batch: int, multiples: tuple[int, int, int]) -> Tensor:
    """Return random images of these multiples of the network's divisor, or of the patch if it needs that."""
    size = plan.network.round_size(np.multiply(multiples, plan.network.divisor))
    if plan.network.sees_patches_only:
        size = list(plan.schedule.patch_size)
    return torch.randn(
        batch, len(plan.preprocessing.channels), *size, generator=torch.Generator().manual_seed(0)
    )


def write_torchscript(model: Model, path: Path) -> None:
    """Write the network with the inference config and the metadata embedded, like MONAI's `ckpt_export`."""
    config = json.dumps(migrate(read_json(model.root / "configs" / "inference.json"))).encode()
    with warnings.catch_warnings(), BytesIO() as saved:
        warnings.simplefilter("ignore")  # They concern the network's source. The result is checked instead.
        save_net_with_metadata(
            _compile(model.network, example_images(model.plan, 1, (2, 2, 2))),
            saved,
            meta_values=read_json(model.root / METADATA) | {"weaksup_format": FORMAT_VERSION},
            more_extra_files={"inference.json": config},
        )
        with ZipFile(saved) as source, ZipFile(path, "w") as archive:
            for entry in source.infolist():
                if not entry.filename.endswith(".debug_pkl"):  # These name the source files.
                    archive.writestr(entry.filename, source.read(entry), entry.compress_type)


def _compile(network: nn.Module, images: Tensor) -> torch.jit.ScriptModule:
    """Script a network, which holds for any size and device, or else trace it on `images`."""
    if isinstance(
        network, PrototypeNetwork
    ):  # Its hooks cannot be scripted, and its inferer calls all these.
        maps = network.feature_maps(images)
        calls = {"forward": images, "feature_maps": images, "embed": (maps,), "classify": network.embed(maps)}
        return torch.jit.trace_module(network, calls, check_trace=False, strict=False)
    try:
        return torch.jit.script(network)
    except Exception:  # The compiler has no one error for Python that it does not know.
        return torch.jit.trace(network, images, check_trace=False)


def run_torchscript(path: Path, images: Tensor) -> Tensor:
    """Return the logits of the network in such a file."""
    with path.open("rb") as stream:
        return torch.jit.load(stream, map_location="cpu")(images)


def write_onnx(model: Model, path: Path) -> None:
    """Write the network, for any batch size and, unless it sees patches only, any multiple of its divisor.

    Raises:
        InputError: The extra is not installed.
    """
    if not all(map(find_spec, _ONNX_PACKAGES)):
        raise InputError("Exporting to ONNX needs an extra. Run `pip install 'monai_weaksup[onnx]'`.")
    free_axes = {0: "batch"} if model.plan.network.sees_patches_only else {0: "batch", 2: "x", 3: "y", 4: "z"}
    with _silenced("torch.onnx"):
        program = torch.onnx.export(
            model.network,
            (example_images(model.plan, 2, (2, 2, 2)),),
            input_names=["image"],
            output_names=["pred"],
            dynamic_shapes=(free_axes,),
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


@contextmanager
def _silenced(name: str) -> Iterator[None]:
    """Let the logger of this name pass on errors only, for the length of a block."""
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
