"""A data set that grows by one painted scan at a time, and can be trained on after each."""

from __future__ import annotations

import filecmp
import itertools
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

import yaml
from pydantic import ValidationError

from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.annotations.standalone import read_palette
from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.data.class_names import find_class
from monai_weaksup.data.dataset.parsing import load_yaml
from monai_weaksup.data.dataset.schema import DatasetFile
from monai_weaksup.errors import InputError
from monai_weaksup.io import atomic_path, read_image, scan_name
from monai_weaksup.io.formats import list_folder
from monai_weaksup.io.receipts import RECEIPTS, folder_lock
from monai_weaksup.plan import BACKGROUND, LabelSpace
from monai_weaksup.worker.server import NeedsConsentError

_DATASET_FILE = "dataset.yaml"
_FIRST_TEXT = f"images: images\nannotations: strokes\nunlabelled: 0\nclasses:\n  {BACKGROUND}: 255\n"
_UNFIT_FOR_FILES = re.compile(r'[\x00-\x1f<>:"/\\|?*.]')  # A dot could hide a file, or start its suffix.


def add_case(folder: Path, name: str, image: Path, strokes: Path, *, consent: bool = False) -> Path:
    """Copy a scan and its strokes into a folder, and create or extend its `dataset.yaml`.

    Args:
        folder: New, empty, or filled by earlier calls.
        name: The case's name. Characters that some file system refuses become `_`.
        image: A `.nrrd` file.
        strokes: A `.seg.nrrd` file. Its segments' names are the classes.
        consent: Replace a case of that name, and add classes to an existing data set.

    Returns:
        The copy of the scan.

    Raises:
        InputError: The folder holds something else, or the case could not be trained on. Nothing is written.
        NeedsConsentError: That takes `consent`. Nothing is written.
    """
    if not (name := _UNFIT_FOR_FILES.sub("_", name.strip())):
        raise InputError("Give the case a name.")
    _check_case(folder, name, image, strokes, consent)
    with folder_lock(folder):  # Another Slicer may be saving here, so only what is found now counts.
        text, added = _check_case(folder, name, image, strokes, consent)
        copies = _copies(folder, name)
        # All is written before anything is moved, and then the classes and the scan precede the strokes.
        with atomic_path(copies[1]) as new_strokes, atomic_path(copies[0]) as new_image:
            shutil.copyfile(strokes, new_strokes)
            shutil.copyfile(image, new_image)
            if added:
                with atomic_path(folder / _DATASET_FILE) as new_text:
                    new_text.write_text(_with_classes(text, added), "utf-8")
            if copies[0].exists() and not filecmp.cmp(image, copies[0], shallow=False):
                copies[1].unlink(missing_ok=True)  # A kill must not leave the old strokes on another scan.
    return copies[0]


def _copies(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / "images" / f"{name}.nrrd", folder / "strokes" / f"{name}.seg.nrrd"


def _check_case(
    folder: Path, name: str, image: Path, strokes: Path, consent: bool
) -> tuple[str, dict[str, int]]:
    """Return the text of the dataset file and the classes to add to it, if the case may be saved."""
    path, copies = folder / _DATASET_FILE, _copies(folder, name)
    _refuse_namesakes(name, copies)
    text = _read_text(path)
    known = _known_classes(path, text) if path.exists() else {BACKGROUND: 255}
    added = _new_classes(strokes, known)
    _require_trainable(image, strokes, known | added)

    changes = [f"replace the scan and the strokes of '{name}'"] if any(map(Path.exists, copies)) else []
    changes += [f"add the class '{new}' to {', '.join(known)}" for new in added if path.exists()]
    if changes and not consent:
        raise NeedsConsentError(f"Saving in {folder} will {', and '.join(changes)}. Go on?")
    return text, added


def _refuse_namesakes(name: str, copies: Sequence[Path]) -> None:
    for copy in copies:
        for other in list_folder(copy.parent) if copy.parent.is_dir() else ():
            if scan_name(other) == name and other != copy:
                raise InputError(f"{other} has the name '{name}' already. Give this case another.")


def _read_text(path: Path) -> str:
    """Return the dataset file, or the start of one if its folder is free."""
    if path.exists():
        try:
            return path.read_text("utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise InputError(f"{path} cannot be read as UTF-8 text: {error}.") from error
    if any(file.is_file() and file.parent.name != RECEIPTS for file in path.parent.rglob("[!.]*")):
        raise InputError(f"{path.parent} holds other files, and no {path.name}. Choose an empty folder.")
    return _FIRST_TEXT


def _known_classes(path: Path, text: str) -> dict[str, int]:
    """Return the classes of a dataset file, if it would read a new case as a scan with strokes."""
    try:
        content = DatasetFile.model_validate(load_yaml(text))
    except (yaml.YAMLError, ValidationError) as error:
        raise InputError(f"{path} is not valid. `weaksup check` tells why.") from error
    rules = [content.declaring(source) for source in content.annotations if source.path == "strokes"]
    reads_strokes = any(rule is None or rule.unlabelled is not None for rule in rules)
    if "images" not in content.images or content.channels or not reads_strokes:
        raise InputError(
            f"{path} does not read one-channel scans from 'images' and strokes from 'strokes'. "
            "Choose an empty folder."
        )
    return content.classes


def _new_classes(strokes: Path, known: Mapping[str, int]) -> dict[str, int]:
    """Give a free value to each painted segment that is no class yet."""
    palette = read_palette(strokes, "", None)
    if palette.background is None:
        raise InputError(f"{strokes} has no strokes in a segment named '{BACKGROUND}', which training needs.")
    names = [name.strip() for name in palette.names.values()]
    free = (value for value in itertools.count(1) if value not in known.values())
    return {name: next(free) for name in names if find_class(name, [BACKGROUND, *known]) is None}


def _require_trainable(image: Path, strokes: Path, classes: Mapping[str, int]) -> None:
    """Put the classes and the case through the checks of training."""
    try:
        content = DatasetFile.model_validate({"images": ".", "annotations": ".", "classes": classes})
    except ValidationError as error:
        cause = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"{strokes} cannot be trained on: {cause}.") from error
    channels = LabelSpace((BACKGROUND, *content.foreground), (0, *content.foreground.values()))
    read_annotation(Case("", image, (AnnotationSource(strokes, 0),)), channels, read_image(image).grid)


def _with_classes(text: str, added: Mapping[str, int]) -> str:
    """Append to `classes` in the text itself, which keeps its comments and layout."""
    root = cast(yaml.MappingNode, yaml.compose(text, yaml.BaseLoader))
    classes = next(value for key, value in root.value if key.value == "classes")
    entries = [f"{json.dumps(name, ensure_ascii=False)}: {value}" for name, value in added.items()]
    end = classes.value[-1][1].end_mark.index
    if classes.flow_style:
        separator = ", "
    else:
        separator = "\n" + " " * classes.start_mark.column
        end += len(text[end:].partition("\n")[0])
    return text[:end] + "".join(separator + entry for entry in entries) + text[end:]
