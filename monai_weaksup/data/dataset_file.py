"""From a dataset file to its classes and cases."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from monai_weaksup.data.bounds import with_bounds
from monai_weaksup.data.cases import BACKGROUND, AnnotationSource, Case, Classes
from monai_weaksup.data.dataset_schema import DatasetFile, Modality
from monai_weaksup.data.priors import Prior
from monai_weaksup.errors import InputError
from monai_weaksup.io import find_scans, match_name, scan_name


@dataclass(frozen=True)
class DatasetSpec:
    """A validated dataset file, with every annotation paired to its image.

    Attributes:
        path: The dataset file. This and all other paths are absolute.
        classes: The background, then the other classes by ascending value.
        cases: One per image, sorted by name.
        priors: What is known about foreground classes, by class name.
        modality: `"mr"` or `"ct"`, if the file says.
    """

    path: Path
    classes: Classes
    cases: tuple[Case, ...]
    priors: Mapping[str, Prior] = field(default_factory=dict)
    modality: Modality | None = None


def load_dataset(path: Path | str) -> DatasetSpec:
    """Read a dataset file and find the files that it names, without opening them.

    Raises:
        InputError: The file is unreadable or invalid, a path in it leads to no scan, or an annotation
            has no image.
    """
    location = Path(path).absolute()
    try:
        content = DatasetFile.model_validate(yaml.load(location.read_bytes(), _TextLoader))
        foreground = content.foreground
        classes = Classes(
            (BACKGROUND, *foreground), (0, *foreground.values()), content.classes.get(BACKGROUND)
        )
        table = _locate(content.descriptors, location.parent) if content.descriptors else None
        cases = with_bounds(_find_cases(content, location.parent), classes, content.priors, table)
    except OSError as error:
        raise InputError(f"{path}: the dataset file cannot be read: {error.strerror}.") from error
    except yaml.YAMLError as error:
        raise InputError(f"{path}: {_describe_syntax_error(error)}.") from error
    except ValidationError as error:
        raise InputError(f"{path}: {_describe_invalid_content(error)}") from error
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    return DatasetSpec(location, classes, cases, content.priors, content.modality)


def pair_with_image(annotation: Path, images: Mapping[str, Path]) -> str:
    """Return the name of the image that an annotation belongs to.

    Raises:
        InputError: No name fits, or the annotation is that image itself.
    """
    name = match_name(scan_name(annotation), images)
    if name is None:
        example = next(iter(images))
        raise InputError(
            f"{annotation} pairs with no image. An annotation's name starts with its image's, "
            f"as in {example}.nii.gz or {example}_scribble.nii.gz."
        )
    if annotation.samefile(images[name]):
        raise InputError(f"{annotation} is both an image and an annotation. Keep them in separate folders.")
    return name


class _TextLoader(yaml.BaseLoader):
    """Refuses repeated keys, and leaves types to the schema, so that a class `no` is not a boolean."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        seen = set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' appears twice", problem_mark=key.start_mark
                )
            seen.add(key.value)
        return mapping


def _find_cases(content: DatasetFile, folder: Path) -> tuple[Case, ...]:
    images = {scan_name(scan): scan for scan in find_scans(_locate(text, folder) for text in content.images)}
    annotations: dict[str, list[AnnotationSource]] = {name: [] for name in images}
    for source in content.annotations:
        for scan in find_scans([_locate(source.path, folder)]):
            name = pair_with_image(scan, images)
            annotations[name].append(AnnotationSource(scan, content.unlabelled_in(source)))
    return tuple(Case(name, image, tuple(annotations[name])) for name, image in images.items())


def _locate(text: str, folder: Path) -> Path:
    # Backslashes count as separators everywhere, so that a file written on Windows can move.
    path = Path(text.replace("\\", "/"))
    return folder / (path.expanduser() if path.parts[:1] == ("~",) else path)


def _describe_syntax_error(error: yaml.YAMLError) -> str:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return f"invalid YAML on line {error.problem_mark.line + 1}: {error.problem}"
    return f"expected a YAML file in UTF-8 ({str(error).splitlines()[0]})"


def _describe_invalid_content(error: ValidationError) -> str:
    first = error.errors()[0]
    keys = ".".join(key for key in first["loc"] if isinstance(key, str))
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
