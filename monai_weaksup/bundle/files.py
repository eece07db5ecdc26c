"""The files of a bundle: its template, its stored plan and its weights."""

from __future__ import annotations

import json
import pickle
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_weaksup import __version__
from monai_weaksup.bundle.migration import migrate
from monai_weaksup.engines.checkpoints import write_tensors
from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path, read_json
from monai_weaksup.plan import Plan

FORMAT_VERSION = 2
"""The layout of a bundle's configs, stored in its metadata as `weaksup_format`. Earlier ones are read too."""

METADATA = Path("configs", "metadata.json")
README = Path("docs", "README.md")
WEIGHTS = Path("models", "model.pt")
INFERENCE_CONFIGS = tuple(Path("configs", f"inference.{suffix}") for suffix in ("json", "yaml", "yml"))
TRAIN_CONFIG = Path("configs", "train.json")
SCRIPTS = "scripts/**/*.py"

_PACKAGE = Path(__file__).parents[1]
_DISTRIBUTION = _PACKAGE if (_PACKAGE / "bundles").is_dir() else _PACKAGE.parent  # A wheel, or a checkout.
TEMPLATE = _DISTRIBUTION / "bundles" / "scribble_unet"
"""The bundle that every model starts as, whatever its supervision."""

_OUR_FILES = ("LICENSE", "configs/*.json", "configs/logging.conf", README.as_posix(), WEIGHTS.as_posix())
_FOREIGN_FILES = ("LICENSE", "configs/**/*", "docs/**/*", SCRIPTS, "models/**/*")
_EXPORTS = (".ts", ".torchscript", ".onnx", ".engine", ".plan", ".trt", ".zip")


def copy_template(name: str, root: Path) -> None:
    """Copy a folder of `bundles/` to `root`, with the package's licence."""
    copy_files(TEMPLATE.with_name(name), root)
    copy_files(_DISTRIBUTION, root, only=[Path("LICENSE")])


def shared_files(root: Path, *, foreign: bool = False) -> list[Path]:
    """List the files that make up a bundle, relative to it: no scans, predictions or exports."""
    patterns = _FOREIGN_FILES if foreign else _OUR_FILES
    files = {file.relative_to(root) for pattern in patterns for file in root.glob(pattern) if file.is_file()}
    hidden = {file for file in files if any(part.startswith((".", "__pycache__")) for part in file.parts)}
    return sorted(files - hidden - set(exported_files(root)))


def exported_files(root: Path) -> list[Path]:
    """List the exports that lie beside a bundle's weights, relative to the bundle."""
    return sorted(
        file.relative_to(root) for file in root.glob("models/**/*") if file.suffix.lower() in _EXPORTS
    )


def copy_files(source: Path, root: Path, *, only: Iterable[Path] | None = None) -> None:
    """Copy a bundle's files, or `only` those, writable even where the source is not. All others stay.

    Nothing is replaced until all is copied, and the weights arrive last.
    """
    files = (file.relative_to(source) for file in source.rglob("*") if file.is_file())
    wanted = list(files if only is None else only)
    with ExitStack() as stack:  # It moves the copies into place in reverse order.
        for file in sorted(wanted, key=lambda file: (file != WEIGHTS, file)):
            shutil.copyfile(source / file, stack.enter_context(atomic_path(root / file)))
        if WEIGHTS in wanted:  # A kill must not leave the old weights with the new plan.
            (root / WEIGHTS).unlink(missing_ok=True)


def run_folder(root: Path | str) -> Path:
    """Return the folder beside a bundle for what must not be shared with it: logs and prepared scans."""
    root = Path(root).resolve()
    return root.with_name(f"{root.name}.run")


def write_plan(root: Path, plan: Plan) -> None:
    """Store `plan` in each of the bundle's configs that has one, and describe its network in the metadata.

    Configs of an earlier format get today's.
    """
    for path in (root / METADATA).parent.glob("*.json"):
        config = migrate(read_json(path))
        if path == root / METADATA:
            _describe(config, plan)
        elif "plan" in config:
            config["plan"] = {"_target_": "monai_weaksup.plan.read_plan", **asdict(plan)}
            for key in config.keys() & {"steps", "seed"}:  # These stay options of the command line.
                config[key], config["plan"]["schedule"][key] = config["plan"]["schedule"][key], f"@{key}"
        if config != read_json(path):
            write_config(path, config)


def write_config(path: Path, config: object) -> None:
    """Write one of a bundle's JSON files."""
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(config, indent=2) + "\n", "utf-8")


def update_config(path: Path, **entries: object) -> None:
    """Set some ids in one of those files."""
    write_config(path, read_json(path) | entries)


def save_weights(network: nn.Module, root: Path, *, like: Path | None = None) -> None:
    """Store a network's weights in a bundle, under the key that they have in the bundle `like`, if any."""
    weights = {name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}
    key = like and _nesting_key(_read_checkpoint(like))
    write_tensors(root / WEIGHTS, {key: weights} if key else weights)


def load_weights(network: nn.Module, root: Path | str) -> nn.Module:
    """Load a bundle's weights into `network`, without unpickling code, and return it.

    Raises:
        InputError: The bundle is untrained, or its weights are damaged.
    """
    path = Path(root) / WEIGHTS
    if not path.is_file():
        raise InputError(f"{path} does not exist. Is {root} the folder of a trained bundle?")
    try:
        checkpoint = _read_checkpoint(Path(root))
        network.load_state_dict(checkpoint[key] if (key := _nesting_key(checkpoint)) else checkpoint)
    except (RuntimeError, TypeError, OSError, EOFError, pickle.UnpicklingError) as error:
        raise InputError(f"{path} is damaged, or holds the weights of another network.") from error
    return network


def check_format(root: Path) -> int:
    """Return the format of one of our bundles, or raise `InputError` unless this release reads it."""
    path = root / METADATA
    try:
        stored = read_json(path)["weaksup_format"]
    except OSError as error:
        raise InputError(f"{root} is not a model: {path} cannot be read ({error.strerror}).") from error
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(f"{path} is damaged, or is not the metadata of a monai_weaksup bundle.") from error
    if stored not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{root} has bundle format {stored}, but monai_weaksup {__version__} reads formats "
            f"1 to {FORMAT_VERSION}. Upgrade monai_weaksup."
        )
    return stored


def _read_checkpoint(root: Path) -> Any:
    return torch.load(root / WEIGHTS, map_location="cpu", weights_only=True)


def _nesting_key(checkpoint: Any) -> str | None:
    """Return the key of the weights, in a checkpoint that holds more than them."""
    keys = ("model", "network", "net", "state_dict") if isinstance(checkpoint, dict) else ()
    return next((key for key in keys if isinstance(checkpoint.get(key), dict)), None)


def _describe(metadata: dict[str, Any], plan: Plan) -> None:
    for key, package in (
        ("monai_version", "monai"),
        ("pytorch_version", "torch"),
        ("numpy_version", "numpy"),
    ):
        metadata[key] = version(package).partition("+")[0]
    metadata["weaksup_format"] = FORMAT_VERSION
    metadata["required_packages_version"]["monai_weaksup"] = __version__
    formats = metadata["network_data_format"]
    modalities = list(dict.fromkeys(scale.modality.upper() for scale in plan.preprocessing.network_channels))
    formats["inputs"]["image"].update(
        modality=", ".join(modalities),
        format="hounsfield" if modalities == ["CT"] else "magnitude",
        num_channels=len(plan.preprocessing.channels),
        spatial_shape=list(plan.schedule.patch_size),
        channel_def={str(channel): name for channel, name in enumerate(plan.preprocessing.channel_names)},
    )
    formats["outputs"]["pred"].update(
        num_channels=len(plan.classes.names),
        spatial_shape=list(plan.schedule.patch_size),
        # MONAI Label reads these keys as the values in the label map.
        channel_def={str(value): name for value, name in plan.classes.names_by_value.items()},
    )
