"""Turning the configs of bundle format 1 into today's. All rewriting of them happens here.

Format 1 had a flat plan and spelt out its U-Net, and its train config wired the plumbing itself. An id is
replaced only while it is unedited, so a user's edits carry over. The weights are the same in both formats.
"""

from __future__ import annotations

import re
import warnings
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from monai_weaksup.plan import Channel, LabelSpace, Measured, Plan, Preprocessing, TrainingSchedule
from monai_weaksup.plan.network import unet_spec
from monai_weaksup.plan.preprocessing import default_channel_names

Config = dict[str, Any]

_PARTS = {"preprocessing": Preprocessing, "schedule": TrainingSchedule, "measured": Measured}
_PART_OF = {
    field.name: name for name, part in _PARTS.items() for field in fields(part) if field.name != "channels"
}
_PLAN_ATTRIBUTES = {
    **{field: f"@plan.{part}.{field}" for field, part in _PART_OF.items()},
    "channels": "len(@plan.preprocessing.channels)",
    "thick_slices": "@plan.preprocessing.thick_slices",
    "class_names": "@plan.classes.names",
    "class_values": "@plan.classes.values",
    "ct_window": "@plan.preprocessing.channels[0].window",
    "divisor": "@plan.network.divisor",
    "kernel_sizes": "@plan.network.arguments['kernel_size']",
    "strides": "@plan.network.arguments['strides']",
    "filters": "@plan.network.arguments['filters']",
}
_UNET = {
    "_target_": "monai.networks.nets.DynUNet",
    "spatial_dims": 3,
    "in_channels": "$@plan.channels",
    "out_channels": "$len(@plan.class_names)",
    "kernel_size": "$@plan.kernel_sizes",
    "strides": "$@plan.strides",
    "upsample_kernel_size": "$@plan.strides[1:]",
    "filters": "$@plan.filters",
    "norm_name": "batch",
}
_SCANS = {"_target_": "monai.data.Dataset", "data": "@datalist", "transform": "@preprocessing"}
_MAKE_PLAN = (
    "$make_plan(@dataset_spec, device=@device, steps=@steps, seed=@seed{}) if @dataset_spec else Plan()"
)
_ANCESTORS = ", source=@source and @source.plan, teacher=@teacher and @teacher.plan"
_METHODS = "$make_methods(@network_def, @train#dataset, @run_dir, source=@source, teacher=@teacher)"
_CACHE = "$str(unfinished_folder(@bundle_root) / 'cases')"
_SAMPLER = {"_target_": "monai_weaksup.engines.StepSampler", "steps": "$@plan.steps"}
_RETIRED_IMPORTS = [
    f"$from monai_weaksup.bundle import {name}"
    for name in ("discard_unfinished", "run_training", "unfinished_folder")
]
_RETIRED_IDS = {
    "dataset_spec": "$load_dataset(Path(@dataset_dir, @dataset_file)) if @dataset_file else None",
    "source": "$read_ancestor(@source_dir)",
    "teacher": "$read_ancestor(@teacher_dir)",
}
_RETIRED_PARTS = re.compile(
    r"(?:train#dataset#|train#dataloader#sampler#|plan#(?:class_|kernel|strides|filters|channels|ct_))[\w#]*"
)
_BATCHES = {
    "_target_": "monai_weaksup.data.TrainingBatches",
    "data": "$@dataset_spec.cases if @dataset_spec else []",
    "classes": "$(@dataset_spec or @plan).classes",
    "plan": "@plan",
    "cache_dir": "@cache_dir",
    "rank": "$rank()",
    "unannotated": "$unannotated_cases(@dataset_spec, @plan) if @dataset_spec else []",
}


def migrate(config: Any) -> Any:
    """Return a bundle's config in today's format. One that has it already comes back equal."""
    if not isinstance(config, dict) or re.search(r"plan\.read_plan|bundle\.TrainingRun", str(config)):
        return config
    config = dict(config)
    if config.get("network_def") == _UNET:
        config["network_def"] = "$@plan.build_network()"
    plan = config.get("plan")
    if isinstance(plan, dict) and plan.get("_target_") == "monai_weaksup.data.Plan":
        config["plan"] = {"_target_": "monai_weaksup.plan.read_plan", **asdict(_split_plan(plan))}
    if "dataset_spec" in config and "train" in config:
        config = _with_training_run(config)
    _warn_of_lost(_RETIRED_PARTS.findall(str(config).replace("::", "#")))
    if "few_shot_method" in config and "network_def" in config:
        config["network_def"] = config["network_def"] | {"feature_layers": "$@plan.network.feature_layers"}
    return _with_new_names(_mended(config))


def _mended(config: Config) -> Config:
    """Let a refused scan not stop the others, and let scores go by the names of a reference's labels."""
    if config.get("dataset") == _SCANS and "saver" in config:
        return config | {
            "dataset": {
                "_target_": "monai_weaksup.inference.UsableScans",
                "data": "@datalist",
                "preprocessing": "@preprocessing",
            },
            "saver": config["saver"] | {"bundle_root": "@bundle_root"},
            "run": [line.replace("len(@dataset)", "len(@datalist)") for line in config["run"]],
        }
    if config.get("scores") == "$evaluate(@output_dir, @references).to_json()":
        return config | {
            "imports": [*config["imports"], "$from monai_weaksup.bundle import Model"],
            "class_names": "$Model(@bundle_root, device='cpu').plan.classes.names_by_value",
            "scores": "$evaluate(@output_dir, @references, class_names=@class_names).to_json()",
        }
    return config


def _split_plan(flat: Config) -> Plan:
    def known(*names: str) -> Config:
        return {name: flat[name] for name in names if name in flat}

    parts = {name: known(*(field.name for field in fields(part))) for name, part in _PARTS.items()}
    parts["preprocessing"]["channels"] = _channels(flat)
    example = LabelSpace()
    return Plan(
        classes=LabelSpace(flat.get("class_names", example.names), flat.get("class_values", example.values)),
        preprocessing=Preprocessing(**parts["preprocessing"]),
        network=unet_spec(**known("kernel_sizes", "strides", "filters")),
        schedule=TrainingSchedule(**parts["schedule"]),
        measured=Measured(**parts["measured"]),
        **known("volume_priors", "corrections"),
    )


def _channels(flat: Config) -> list[Channel]:
    """Return the channels of a flat plan, which mostly had one CT window for all of them, or none."""
    if "normalisation" in flat:
        return [Channel(**channel) for channel in flat["normalisation"]]
    names = default_channel_names(flat.get("channels", 1), flat.get("channel_endings"))
    window = flat.get("ct_window")
    if window is None:
        return [Channel(name) for name in names]
    # A window could be declared for scans in any units. Only Hounsfield's go below 0.
    darkest = flat["profile"]["quantiles"][0][0] if flat.get("profile") else -2
    is_hounsfield = len(names) == 1 and np.interp(darkest, [-2, 2], window) < -50 and window[0] < -100
    return [Channel(name, "ct", window, True if is_hounsfield else None) for name in names]


def _with_training_run(old: Config) -> Config:
    """Replace the plumbing of a train config by one `TrainingRun`."""
    train = old["train"]
    _warn_of_lost([key for key, value in _RETIRED_IDS.items() if old.get(key, value) != value])
    if not isinstance(train["dataset"], dict) or not train["dataset"].items() <= _BATCHES.items():
        _warn_of_lost(["train#dataset"])
    new = {key: value for key, value in old.items() if key not in _RETIRED_IDS}
    new["imports"] = [
        line.replace("monai_weaksup.data import Plan", "monai_weaksup.plan import Plan")
        for line in old["imports"]
        if line not in _RETIRED_IMPORTS
    ]
    if old.get("cache_dir") == _CACHE:
        new["cache_dir"] = None
    if old["plan"] in (_MAKE_PLAN.format(""), _MAKE_PLAN.format(_ANCESTORS)):
        new["plan"] = "$@training.make_plan(steps=@steps, seed=@seed)"
    if old["network_def"] == "$@plan.build_network()":
        new["network_def"] = {"_target_": "$@training.with_architecture(@plan).build_network"}
    if old.get("methods", _METHODS) == _METHODS:
        new["methods"] = "$@training.make_methods(@network_def, @train#dataset, @run_dir)"
    new["train"] = train | {
        "dataset": "$@training.make_batches(@plan, @network_def)",
        "trainer": {"methods": "@methods"} | train["trainer"] | {"plan": "$@train#dataset.plan"},
    }
    if isinstance(loader := train["dataloader"], dict) and loader.get("sampler") == _SAMPLER:
        new["train"]["dataloader"] = loader | {"sampler": "$@training.make_sampler(@plan)"}
    run = "$@training.run(@train#trainer, @train#dataset, @overwrite)"
    new["run"] = ["$@training.check(@overwrite)", *_replacing("$run_training(", run, old["run"])]
    new["finalize"] = _replacing("$discard_unfinished(", "$@training.finalize()", old.get("finalize", []))
    if new.get("cache_dir") is None and "@cache_dir" in str(new):
        _warn_of_lost(["a default for cache_dir"])
    options = ("device", "source_dir", "teacher_dir", "architecture", "cache_dir")
    for option in options:
        new.setdefault(option, None)
    new["training"] = {
        "_target_": "monai_weaksup.bundle.TrainingRun",
        "root": "@bundle_root",
        "dataset": "$@dataset_file and Path(@dataset_dir, @dataset_file)",
        **{option: f"@{option}" for option in options},
    }
    return new


def _warn_of_lost(ids: list[str]) -> None:
    if ids:
        warnings.warn(f"The configs no longer have {', '.join(ids)}. Redo your edits of that.", stacklevel=3)


def _replacing(start: str, new: str, expressions: list[str]) -> list[str]:
    return [new if str(expression).startswith(start) else expression for expression in expressions]


def _with_new_names(value: Any) -> Any:
    """Make a config's references, and an overlay's keys, look for things where they are now."""
    if isinstance(value, dict):
        return {_into_part(key): _with_new_names(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_new_names(item) for item in value]
    if not (isinstance(value, str) and value.startswith(("$", "@", "%"))):
        return value
    if value[1:] in _RETIRED_IDS and value.startswith("@"):
        value = f"${value}"  # Only an expression can take an attribute.
    value = re.sub(
        r"@(source|teacher)\b", r"@training.\1", value.replace("@dataset_spec", "@training.dataset")
    )
    return re.sub(r"@plan\.(\w+)", lambda match: _PLAN_ATTRIBUTES.get(match[1], match[0]), _into_part(value))


def _into_part(text: str) -> str:
    """Turn `plan#spacing` into `plan#preprocessing#spacing`, and so on."""
    return re.sub(
        rf"(?<![\w#:])plan(?:#|::)({'|'.join(_PART_OF)})\b",
        lambda match: f"plan#{_PART_OF[match[1]]}#{match[1]}",
        text,
    )
