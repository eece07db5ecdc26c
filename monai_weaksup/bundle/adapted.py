"""Writing the bundle that adapting to a site results in."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from monai.bundle import ConfigParser
from torch import nn

from monai_weaksup import __version__
from monai_weaksup.bundle.card import with_adaptation
from monai_weaksup.bundle.files import (
    METADATA,
    README,
    copy_files,
    save_weights,
    shared_files,
    write_config,
    write_plan,
)
from monai_weaksup.bundle.foreign import inference_config, is_foreign
from monai_weaksup.bundle.model import Model
from monai_weaksup.errors import InputError
from monai_weaksup.inference import Adaptation
from monai_weaksup.io import read_config, read_json

_INFERER = "monai_weaksup.inference.AdaptiveInferer"
_INTO_INFERER = re.compile(r"@inferer(?=[#.]|::)|^%inferer(?=#|::)")


def save_adapted(
    source: Model, out: Path, network: nn.Module, corrections: Sequence[str], record: Adaptation
) -> None:
    """Write a copy of a bundle with other weights, which predicts with these corrections.

    Raises:
        InputError: The copy does not load. Nothing is written then.
    """
    with TemporaryDirectory() as scratch:
        root = Path(scratch, "bundle")
        copy_files(source.root, root, only=shared_files(source.root, foreign=is_foreign(source.root)))
        save_weights(network, root, like=source.root)
        metadata = read_json(root / METADATA)
        metadata.setdefault("weaksup_adaptations", []).append(str(record))
        if is_foreign(root) and (corrections or source.plan.volume_priors):
            metadata.setdefault("required_packages_version", {})["monai_weaksup"] = __version__
            _wrap_inferer(inference_config(root), source, corrections)
        write_config(root / METADATA, metadata)
        if not is_foreign(root):
            write_plan(root, replace(source.plan, corrections=list(corrections)))
        if record.is_adapted and (root / README).exists():
            readme = (root / README).read_text("utf-8", "surrogateescape")
            (root / README).write_text(with_adaptation(readme, str(record)), "utf-8", "surrogateescape")
        try:
            Model(root, device=source.device)
        except InputError as error:
            cause = str(error).replace(str(root.resolve()), str(out))
            raise InputError(
                f"A copy of {source.root} would not load, so none was written. {cause}"
            ) from error
        copy_files(root, out)


def _wrap_inferer(path: Path, source: Model, corrections: Sequence[str]) -> None:
    """Put our inferer around the one in someone else's config, unless it is there already."""
    config = read_config(path)
    if not isinstance(config["inferer"], dict) or config["inferer"].get("_target_") != _INFERER:
        config = _redirected(config)
        config["inferer"] = {"_target_": _INFERER, "inferer": config["inferer"], "method": None}
    config["inferer"] |= {
        "class_names": list(source.plan.classes.names),
        "volume_priors": {name: list(bounds) for name, bounds in source.plan.volume_priors.items()},
        "sigmoid": source.inferer.sigmoid,
        "corrections": list(corrections),
    }
    ConfigParser.export_config_file(config, path, "json" if path.suffix == ".json" else "yaml", indent=2)


def _redirected(config: Any) -> Any:
    """Make the references to parts of the inferer follow it into ours."""
    if isinstance(config, dict):
        return {key: _redirected(value) for key, value in config.items()}
    if isinstance(config, list):
        return [_redirected(value) for value in config]
    return _INTO_INFERER.sub(r"\g<0>#inferer", config) if isinstance(config, str) else config
