"""nnU-Net and Medical Segmentation Decathlon folders, as their `dataset.json` describes them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import AliasChoices, BaseModel, Field

from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.data.dataset.pairing import find_images, make_cases
from monai_weaksup.data.dataset.schema import DatasetFile
from monai_weaksup.errors import InputError
from monai_weaksup.io import (
    channel_paths,
    find_masks,
    numbered_channels,
    read_json,
    require_format,
    scan_name,
)
from monai_weaksup.plan import BACKGROUND

_IGNORE = "ignore"
_IMAGES, _LABELS = "imagesTr", "labelsTr"
_MODALITIES = {"ct": "ct", "mr": "mr", "mri": "mr", "pet": "pet", "pt": "pet", "suv": "pet"}


class Task(NamedTuple):
    """A task folder in a dataset file's terms.

    Attributes:
        content: The keys that a dataset file for it would have.
        cases: Its training cases.
        validation: The cases that it sets aside for validation. Test cases are never among them.
        channel_names: What it calls the image channels.
    """

    content: DatasetFile
    cases: list[Case]
    validation: list[Case]
    channel_names: tuple[str, ...] = ()


class _Entry(BaseModel):
    images: list[str] | str = Field(validation_alias=AliasChoices("images", "image"))
    label: str


class _Description(BaseModel):
    """The keys that matter here. The others are credits, counts and nnU-Net's own settings."""

    labels: dict[str, int | list[int] | str]
    channel_names: dict[str, str] | str = Field(
        "", validation_alias=AliasChoices("channel_names", "modality")
    )
    dataset: dict[str, _Entry] = Field(default_factory=dict)
    training: list[_Entry] = Field(default_factory=list)
    validation: list[_Entry] = Field(default_factory=list)


def read_task(path: Path) -> Task:
    """Read a `dataset.json`, and find its cases: those that it lists, or else all in `imagesTr`.

    Raises:
        InputError: A file is missing or unpaired.
        ValueError: The file is not JSON, or a key in it is invalid.
    """
    task, folder = _Description.model_validate(read_json(path)), path.parent
    kinds = [task.channel_names] if isinstance(task.channel_names, str) else list(task.channel_names.values())
    classes = _classes(task.labels)
    unlabelled = classes.pop(_IGNORE, None)
    channels = numbered_channels(len(kinds))
    if task.dataset or task.training:
        entries = [*task.dataset.items(), *(("", entry) for entry in task.training)]
        cases = _listed_cases(folder, entries, channels, unlabelled)
    else:
        sources = [AnnotationSource(mask, unlabelled) for mask in find_masks([folder / _LABELS])]
        channels = channels if any((folder / _IMAGES).glob(f"*{channels[0]}.*")) else ()
        cases = make_cases(find_images([folder / _IMAGES], channels), channels, sources)
    validation = _listed_cases(folder, (("", entry) for entry in task.validation), channels, unlabelled)
    keys: dict[str, object] = {
        "images": _IMAGES,
        "annotations": _LABELS,
        "classes": classes,
        "unlabelled": unlabelled,
    }
    if any(kind.lower() in _MODALITIES for kind in kinds):
        keys["modality"] = [_MODALITIES.get(kind.lower(), "other") for kind in kinds]
    if cases[0].other_channels:
        keys["channels"] = list(channels)
    return Task(DatasetFile.model_validate(keys), cases, validation, tuple(filter(None, kinds)))


def _classes(labels: Mapping[str, int | list[int] | str]) -> dict[str, int]:
    """Return each value by its name. Decathlon lists names by value, and nnU-Net values by name."""
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        names = {int(key): str(name) for key, name in labels.items()}
    else:
        regions = {name: values if isinstance(values, list) else [values] for name, values in labels.items()}
        for name, values in regions.items():
            if not all(str(value).isdecimal() for value in values):
                raise InputError(
                    f"labels: '{name}' needs a whole number from 0 up, but has {labels[name]!r}."
                )
        # A value that only ever occurs in regions of several has no name of its own.
        names = {int(value): f"class_{value}" for values in regions.values() for value in values}
        names |= {int(values[0]): name for name, values in regions.items() if len(values) == 1}
    classes: dict[str, int] = {}
    for value, name in (names | {0: BACKGROUND}).items():
        if classes.setdefault(name, value) != value:
            raise InputError(f"labels: {classes[name]} and {value} are both named '{name}'.")
    return classes


def _listed_cases(
    folder: Path, entries: Iterable[tuple[str, _Entry]], channels: Sequence[str], unlabelled: int | None
) -> list[Case]:
    cases: dict[str, Case] = {}
    for given, entry in entries:
        images = [
            folder / text for text in ([entry.images] if isinstance(entry.images, str) else entry.images)
        ]
        if not images:
            raise InputError(f"the label {entry.label} has no image.")
        stem = scan_name(images[0])
        numbered = images[0].with_name(images[0].name.replace(stem, stem + channels[0], 1))
        if not images[0].exists() and numbered.exists():  # nnU-Net 1 lists its files without the numbers.
            images = channel_paths(numbered, channels)
        name, source = given or stem, AnnotationSource(folder / entry.label, unlabelled)
        for path in (*images, source.path):
            require_format(path)
        if name in cases:
            raise InputError(f"{cases[name].image} and {images[0]} are both named '{name}'. Rename one.")
        cases[name] = Case(name, images[0], (source,), other_channels=tuple(images[1:]))
    return [cases[name] for name in sorted(cases)]
