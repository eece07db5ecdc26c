"""Opening other people's segmentation bundles, laid out as those of MONAI's model zoo are."""

from __future__ import annotations

import importlib
import sys
import warnings
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from monai.bundle import ConfigParser
from monai.data import MetaTensor
from monai.transforms import Activationsd, Compose, SpatialResample
from torch import Tensor

from monai_weaksup.bundle.files import INFERENCE_CONFIGS, METADATA
from monai_weaksup.bundle.parts import Parts, adaptive, steps_without
from monai_weaksup.data.preprocessing.blank import require_content
from monai_weaksup.errors import InputError
from monai_weaksup.inference import LoadImageVolumed
from monai_weaksup.io import read_config, read_json
from monai_weaksup.plan import BACKGROUND, Channel, LabelSpace, Plan, Preprocessing
from monai_weaksup.plan.preprocessing import default_channel_names

_bundle_modules: dict[str, ModuleType] = {}  # What the last bundle left in `sys.modules`.


def is_foreign(root: Path) -> bool:
    """Tell whether `root` has the metadata of a MONAI bundle that is not one of ours."""
    try:
        metadata = read_json(root / METADATA)
    except (OSError, ValueError):
        return False
    return isinstance(metadata, dict) and "weaksup_format" not in metadata


def inference_config(root: Path) -> Path:
    """Return the path of a bundle's inference config, which may be JSON or YAML."""
    paths = [root / path for path in INFERENCE_CONFIGS]
    return next(filter(Path.is_file, paths), paths[0])


def read_foreign_parts(root: Path, device: torch.device, probabilities: bool) -> Parts:
    """Return the parts under MONAI's standard ids, with our reader in place of the bundle's.

    Raises:
        InputError: The inference config is missing or cannot be built, or the metadata names no classes.
    """
    path, config = inference_config(root), ConfigParser()
    warnings.warn(
        f"{root} is a bundle from elsewhere. Its configs and scripts are code, which runs with your "
        "permissions, so open only bundles that you trust.",
        stacklevel=3,
    )
    try:
        config.read_config(read_config(path))
        config.read_meta(read_json(root / METADATA))
        config.update({"bundle_root": str(root), "device": device})
        with _importable(root):
            network_id = "network_def" if "network_def" in config else "network"
            network, before, inferer = map(
                config.get_parsed_content, (network_id, "preprocessing", "inferer")
            )
            after = config.get_parsed_content("postprocessing", default=None) or Compose()
    except Exception as error:  # A config is code, and may raise anything.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(f"{path} cannot be used to segment scans: {cause}") from error

    after = steps_without("SaveImage", after)
    channels, outputs = declared_channels(root)
    sigmoid = len(outputs) == 1 or any(isinstance(step, Activationsd) and step.sigmoid[0] for step in after)
    names = [BACKGROUND, *(outputs if sigmoid else outputs[1:])]
    inputs = Preprocessing(channels=[Channel(name) for name in default_channel_names(channels, None)])
    classes = LabelSpace(tuple(names), tuple(range(len(names))), sigmoid=sigmoid)
    plan = Plan(classes=classes, preprocessing=inputs)
    if probabilities:
        after.insert(0, _KeepProbabilities(classes))
    return Parts(
        plan,
        [_Read(channels, plan.channel_endings), *steps_without("LoadImage", before)],
        adaptive(inferer, sigmoid=sigmoid),
        network.to(device),
        [*after, _OntoScan(path, classes)],
    )


@contextmanager
def _importable(root: Path) -> Iterator[None]:
    """Let a config name the code in its bundle's `scripts`, as it can when it is run from that folder.

    The caller's own packages of the same names are set aside meanwhile. The bundle's stay loaded, for any
    imports that they make later, unless they would hide one of the caller's.
    """
    for name, module in _bundle_modules.items():
        if sys.modules.get(name) is module:
            del sys.modules[name]  # It is the code of another bundle, or of this one before an edit.
    packages = {path.relative_to(root).parts[0].removesuffix(".py") for path in root.rglob("*.py")}
    callers = {name for name in packages if name in sys.modules or (name.isidentifier() and find_spec(name))}
    set_aside, was_off = _unload(callers), sys.dont_write_bytecode
    sys.path.insert(0, str(root))
    sys.dont_write_bytecode = True
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.dont_write_bytecode = was_off
        sys.path.remove(str(root))
        _unload(callers)
        _bundle_modules.clear()
        _bundle_modules.update(_loaded(packages))
        sys.modules.update(set_aside)


def _loaded(packages: Container[str]) -> dict[str, ModuleType]:
    return {name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] in packages}


def _unload(packages: Container[str]) -> dict[str, ModuleType]:
    return {name: sys.modules.pop(name) for name in _loaded(packages)}


def declared_channels(root: Path) -> tuple[int, list[str]]:
    """Return the number of input channels, and a name for each output channel."""
    try:
        formats = read_json(root / METADATA)["network_data_format"]
        image, output = (next(iter(formats[side].values())) for side in ("inputs", "outputs"))
        names, count = output.get("channel_def", {}), output["num_channels"]
        first = 1 if count == 1 and "1" in names else 0  # A lone channel is often listed after a background.
        return image["num_channels"], [str(names.get(str(first + k), f"class {k}")) for k in range(count)]
    except (LookupError, TypeError, AttributeError, StopIteration) as error:
        raise InputError(f"{root / METADATA} lacks 'num_channels' under 'network_data_format'.") from error


@dataclass(frozen=True)
class _Read:
    """Read the scan, and remember its grid."""

    channels: int
    endings: Sequence[str] | None

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        image = LoadImageVolumed(self.endings)(data)["image"]
        if len(image) != self.channels:
            raise InputError(
                f"{data['image']} has {len(image)} image channels, but the model takes {self.channels}."
            )
        require_content(image.numpy(), data["image"])
        shape, affine = np.array(image.shape[1:]), image.affine.numpy().copy()
        image.meta.update(original_channel_dim=0, original_affine=affine, spatial_shape=shape)
        return {**data, "image": image, "scan_shape": shape, "scan_affine": affine}


@dataclass(frozen=True)
class _KeepProbabilities:
    """Set the probabilities aside, before the bundle's postprocessing turns them into labels."""

    classes: LabelSpace

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        return {**data, "probabilities": self.classes.activate(data["pred"], axis=0)}


@dataclass(frozen=True)
class _OntoScan:
    """Finish what the bundle's postprocessing leaves to its writer: one label map, on the scan's grid."""

    config: Path
    classes: LabelSpace

    def __call__(self, data: dict[str, Any]) -> dict[str, Any]:
        labels = _resample(data["pred"], data, "nearest" if len(data["pred"]) == 1 else "bilinear")
        if len(labels) > 1 and not self.classes.sigmoid:
            labels = self.classes.most_likely(labels, axis=0)[None]
        if len(labels) > 1 or not torch.equal(labels, labels.round()):
            raise InputError(f"The postprocessing in {self.config} does not end in one label map.")
        if labels.min() < 0 or labels.max() >= len(self.classes):
            raise InputError(
                f"The postprocessing in {self.config} gives the labels {labels.unique().int().tolist()}, but "
                f"the classes in the metadata are 0 to {len(self.classes) - 1}, so volumes cannot be named. "
                "Make it number them in the order of the network's channels."
            )
        restored = {"pred": torch.from_numpy(labels.numpy().astype(self.classes.dtype))}
        if "probabilities" in data:
            restored["probabilities"] = _resample(data["probabilities"], data, "bilinear")
        affine = torch.from_numpy(data["scan_affine"])
        return {**data, **{key: MetaTensor(value, affine=affine) for key, value in restored.items()}}


def _resample(values: MetaTensor, data: dict[str, Any], mode: str) -> Tensor:
    """Carry values to the scan's grid. What the preprocessing cropped away is background."""
    affine, shape = torch.from_numpy(data["scan_affine"]), data["scan_shape"].tolist()
    source = MetaTensor(values.as_tensor().float().cpu(), affine=values.affine)
    if list(source.shape[1:]) == shape and torch.allclose(source.affine, affine, atol=1e-3):
        return source.as_tensor()
    resample = SpatialResample(dtype=np.float32)
    moved = resample(source, affine, shape, mode, "border").as_subclass(Tensor)
    inside = resample(torch.ones_like(source[:1]), affine, shape, "nearest", "zeros").as_subclass(Tensor)
    moved *= inside
    if len(moved) > 1:
        moved[:1] += 1 - inside
    return moved
