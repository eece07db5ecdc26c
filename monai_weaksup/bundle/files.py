"""The files of a bundle: its template, its stored plan and its weights."""

from __future__ import annotations

import json
import pickle
import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import nn

from monai_weaksup import __version__
from monai_weaksup.bundle.card import provenance, with_model_card
from monai_weaksup.bundle.profiling import profile_training
from monai_weaksup.data import TrainingBatches
from monai_weaksup.data.annotations.components import single_structures
from monai_weaksup.data.planning.ranges import measure_ranges
from monai_weaksup.engines.checkpoints import write_tensors
from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path, read_json, refuse_existing
from monai_weaksup.plan import Measured, Plan

FORMAT_VERSION = 2
"""The layout of a bundle's configs, stored in its metadata as `weaksup_format`. Earlier ones are read too."""

METADATA = Path("configs", "metadata.json")
README = Path("docs", "README.md")
WEIGHTS = Path("models", "model.pt")
INFERENCE_CONFIGS = tuple(Path("configs", f"inference.{suffix}") for suffix in ("json", "yaml", "yml"))
SCRIPTS = "scripts/**/*.py"

_OUR_FILES = ("LICENSE", "configs/*.json", "configs/logging.conf", README.as_posix(), WEIGHTS.as_posix())
_FOREIGN_FILES = ("LICENSE", "configs/**/*", "docs/**/*", SCRIPTS, "models/**/*")
_EXPORTS = (".ts", ".torchscript", ".onnx", ".engine", ".plan", ".trt", ".zip")


def copy_template(name: str, root: Path) -> None:
    """Copy a template from `bundles/` to `root`."""
    package = Path(__file__).parents[1]
    # A wheel holds the templates inside the package, and a checkout beside it.
    template = next(filter(Path.is_dir, (package / "bundles" / name, package.parent / "bundles" / name)))
    copy_files(template, root)


def shared_files(root: Path, *, foreign: bool = False) -> list[Path]:
    """List the files that make up a bundle, relative to it: no scans, predictions or exports."""
    patterns = _FOREIGN_FILES if foreign else _OUR_FILES
    files = {file.relative_to(root) for pattern in patterns for file in root.glob(pattern) if file.is_file()}
    hidden = {file for file in files if any(part.startswith((".", "__pycache__")) for part in file.parts)}
    return sorted(files - hidden - set(_exports(root)))


def refuse_stale(root: Path, arriving: Iterable[Path] = INFERENCE_CONFIGS[:1]) -> None:
    """Raise `InputError` if an export or a rival inference config would outlive a bundle's weights.

    `arriving` are the files that come with the new weights.
    """
    for file in [*_exports(root), *sorted(set(INFERENCE_CONFIGS) - set(arriving))]:
        if (root / file).exists():
            raise InputError(
                f"{root / file} belongs to the model that is there now, and would pass for the new one's. "
                "Move or delete it, or choose another place."
            )


def _exports(root: Path) -> list[Path]:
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
    """Store `plan` in each of the bundle's configs that has one, and describe its network in the metadata."""
    for path in (root / METADATA).parent.glob("*.json"):
        config = read_json(path)
        if path == root / METADATA:
            _describe(config, plan)
        elif "plan" in config:
            config["plan"] = {"_target_": "monai_weaksup.plan.read_plan", **asdict(plan)}
            for key in config.keys() & {"steps", "seed"}:  # These stay options of the command line.
                config[key], config["plan"]["schedule"][key] = config["plan"]["schedule"][key], f"@{key}"
        else:
            continue
        _write_text(path, json.dumps(config, indent=2) + "\n")


def refuse_trained(root: Path | str, overwrite: bool) -> None:
    """Raise `InputError` unless `root` is a bundle, and has no weights yet or `overwrite` is set."""
    check_format(Path(root))
    refuse_existing([Path(root) / WEIGHTS], overwrite)
    refuse_stale(Path(root), INFERENCE_CONFIGS)


def save_trained(root: Path | str, network: nn.Module, batches: TrainingBatches) -> None:
    """Store a network's weights in a bundle, with the plan, what training showed, and a model card."""
    root, structures = Path(root), single_structures(batches.store)
    profile, ranges = profile_training(network, batches), measure_ranges(batches.store)
    plan = replace(
        batches.plan,
        measured=Measured(single_structures=structures, profile=profile, ranges=ranges),
        corrections=(),
    )
    record = provenance(batches, next(network.parameters()).device.type)
    with TemporaryDirectory() as scratch:
        staged = Path(scratch)
        copy_files(root / METADATA.parent, staged / METADATA.parent)
        metadata = read_json(root / METADATA) | {"weaksup_provenance": record}
        metadata.pop("weaksup_adaptations", None)  # Those were of the weights before.
        _write_text(staged / METADATA, json.dumps(metadata))
        readme = (root / README).read_text("utf-8") if (root / README).exists() else ""
        _write_text(staged / README, with_model_card(readme, plan, record))
        write_plan(staged, plan)
        save_weights(network, staged)
        copy_files(staged, root)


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


def check_format(root: Path) -> None:
    """Raise `InputError` unless `root` is one of our bundles, in a format that this release reads."""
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


def _write_text(path: Path, text: str) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(text, "utf-8")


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
    metadata["weaksup_format"] = FORMAT_VERSION  # That of the plan, also in a bundle of an earlier release.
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
        channel_def=dict(zip(map(str, plan.classes.values), plan.classes.names, strict=True)),
    )
