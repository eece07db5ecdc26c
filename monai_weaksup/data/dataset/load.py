"""From a dataset file to its classes and cases."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml
from pydantic import ValidationError

from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.data.class_names import find_class
from monai_weaksup.data.dataset.choices import PlanChoices
from monai_weaksup.data.dataset.methods import MethodChoice
from monai_weaksup.data.dataset.nnunet import Task, read_task
from monai_weaksup.data.dataset.pairing import evident_channels, find_images, make_cases
from monai_weaksup.data.dataset.parsing import describe_syntax_error, load_yaml
from monai_weaksup.data.dataset.patients import with_patients
from monai_weaksup.data.dataset.priors import Prior, with_bounds
from monai_weaksup.data.dataset.schema import DatasetFile, Modality, SourceEntry
from monai_weaksup.errors import InputError
from monai_weaksup.io import (
    Format,
    find_annotations,
    find_masks,
    match_name,
    read_document,
    read_json,
    read_segment_names,
    require_format,
    scan_name,
)
from monai_weaksup.plan import BACKGROUND, LabelSpace

FILE_NAMES = ("dataset.yaml", "dataset.yml", "dataset.json")


@dataclass(frozen=True)
class DatasetSpec:
    """A validated dataset file, with every annotation paired to its image.

    Attributes:
        path: The dataset file. This and all other paths are absolute.
        classes: The background, then the other classes by ascending value.
        cases: One per image, sorted by name.
        priors: What is known about foreground classes, by class name.
        modality: What the file says of the image channels: nothing, one word for all, or one for each.
        validation: Further cases, never to be trained on, whose annotations are reference masks.
        channels: How the names of a scan's files end, as `find_scans` and `read_image` take it.
        methods: What to do beyond fitting the annotations.
        channel_names: What a task's `dataset.json` calls the image channels.
        choices: What the file decides in place of planning.
    """

    path: Path
    classes: LabelSpace
    cases: tuple[Case, ...]
    priors: Mapping[str, Prior] = field(default_factory=dict)
    modality: tuple[Modality, ...] = ()
    validation: tuple[Case, ...] = ()
    channels: tuple[str, ...] = ()
    methods: MethodChoice = field(default_factory=MethodChoice)
    channel_names: tuple[str, ...] = ()
    choices: PlanChoices = field(default_factory=PlanChoices)

    @property
    def volume_priors(self) -> dict[str, list[float]]:
        """The smallest and largest volume in mL of the classes that state them, as a plan stores it."""
        return {name: list(prior.volume_ml) for name, prior in self.priors.items() if prior.volume_ml}


def load_dataset(path: Path | str, *, on_unpaired: Callable[[str], object] | None = None) -> DatasetSpec:
    """Read a dataset file and find the files that it names, without reading their voxels.

    Args:
        path: A dataset file, the `dataset.json` of an nnU-Net or Decathlon task, or a folder that holds
            either as `dataset.yaml` or `dataset.json`.
        on_unpaired: Gets the message on each annotation without an image, which then raises no error.

    Raises:
        InputError: The file is unreadable or invalid, a path in it leads to no scan, or an annotation
            has no image.
    """
    path = _in_folder(Path(path)) if Path(path).is_dir() else path
    location = Path(path).absolute()
    try:
        content, cases, validation, channel_names = (
            read_task(location) if _is_task(location) else _read_own(location, on_unpaired)
        )
        foreground = content.foreground
        classes = LabelSpace(
            (BACKGROUND, *foreground),
            (0, *foreground.values()),
            content.classes.get(BACKGROUND),
            tuple(content.if_missing.items()),
        )
        table = _locate(content.descriptors, location.parent) if content.descriptors else None
        everyone = with_patients([*cases, *validation], content.patients)
        training = with_bounds(everyone[: len(cases)], classes, content.priors, table, validation)
    except OSError as error:
        raise InputError(f"{path}: the dataset file cannot be read: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: {describe_syntax_error(error)}.") from error
    except ValidationError as error:
        raise InputError(f"{path}: {_describe_invalid_content(error)}") from error
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path}: invalid JSON: {error}.") from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error
    held_out, channels = tuple(everyone[len(cases) :]), tuple(content.channels)
    return DatasetSpec(
        location,
        classes,
        training,
        content.priors,
        tuple(content.modality),
        held_out,
        channels,
        content.methods,
        channel_names,
        PlanChoices.model_construct(**{key: getattr(content, key) for key in PlanChoices.model_fields}),
    )


def _in_folder(folder: Path) -> Path:
    for name in FILE_NAMES:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"{folder} is a folder without a dataset file ({', '.join(FILE_NAMES)}).")


def _is_task(path: Path) -> bool:
    """Tell a task's JSON from one of our dataset files, which may be JSON too."""
    content = read_json(path) if path.suffix.lower() == ".json" else {}
    return isinstance(content, dict) and bool(content) and "images" not in content


def _read_own(path: Path, on_unpaired: Callable[[str], object] | None) -> Task:
    content = DatasetFile.model_validate(load_yaml(read_document(path)))

    def locate(texts: Iterable[str]) -> list[Path]:
        return [_locate(text, path.parent) for text in texts]

    inputs = locate(content.images)
    files = [_annotation_files(folder, inputs) for folder in locate(s.path for s in content.annotations)]
    channels = content.channels or evident_channels(inputs, [file for group in files for file in group])
    images = find_images(inputs, channels)
    sources = [
        source if content.fusion == "none" else replace(source, rater=entry.path)
        for entry, group in zip(content.annotations, files, strict=True)
        for source in _sources(content, entry, group)
    ]
    validation = []
    if content.validation:
        references = [
            AnnotationSource(mask, None) for mask in find_masks(locate(content.validation.references))
        ]
        validation = make_cases(
            find_images(locate(content.validation.images), channels), channels, references
        )
    for case in validation:
        if not case.annotations:
            raise InputError(f"validation: {case.image} has no reference mask.")
    content = content.model_copy(update={"channels": list(channels)})
    return Task(content, make_cases(images, channels, sources, on_unpaired), validation)


def _annotation_files(location: Path, images: Sequence[Path]) -> list[Path]:
    """List a source's files. Slicer saves its own beside the images, where only they can be told apart."""
    files = find_annotations([location])
    named = [file for file in files if require_format(file) in {Format.SLICER_SEGMENTATION, Format.MARKUPS}]
    if not named or not any(folder.is_dir() and folder.samefile(location) for folder in images):
        return files
    scans = {scan_name(file): file for file in files if file not in named}
    # A volume named after another may be its label map. It stays, to be refused as image and annotation.
    return named + [file for name, file in scans.items() if match_name(name, scans.keys() - {name})]


def _sources(content: DatasetFile, entry: SourceEntry, files: Sequence[Path]) -> list[AnnotationSource]:
    drawn = {file for file in files if require_format(file) is Format.MARKUPS}
    if declaring := content.declaring(entry):
        return [AnnotationSource(file, 0 if file in drawn else declaring.unlabelled) for file in files]
    # Nobody paints a background segment into a full mask.
    segments = [read_segment_names(file) for file in files if file not in drawn]
    names = (name for each in segments for name in (each or {}).values())
    if segments and (None in segments or all(find_class(name, [BACKGROUND]) is None for name in names)):
        raise InputError(
            f"'unlabelled' is missing for {entry.path}. Give the value that means \"not annotated\" "
            "(usually 0 for strokes from a viewer), or none for full masks."
        )
    return [AnnotationSource(file, 0) for file in files]


def _locate(text: str, folder: Path) -> Path:
    # Backslashes count as separators everywhere, so that a file written on Windows can move.
    path = Path(text.replace("\\", "/"))
    return folder / (path.expanduser() if path.parts[:1] == ("~",) else path)


def _describe_invalid_content(error: ValidationError) -> str:
    first = error.errors()[0]
    # Besides keys, pydantic lists positions and the members of a union, such as `list[str]`.
    keys = ".".join(key for key in first["loc"] if isinstance(key, str) and not key.endswith("]"))
    if first["type"] == "missing":
        return f"the key '{keys}' is missing."
    if first["input"] == "" and keys:
        return f"the key '{keys}' has no value."
    if first["type"] == "value_error":
        cause = str(first["ctx"]["error"])
    else:
        cause = f"{first['msg'].partition(', unable')[0].lower()}, but got {first['input']!r}"
    message = f"{keys}: {cause}" if keys else cause
    return message if message.endswith("?") else f"{message}."
