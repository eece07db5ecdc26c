"""Label maps whose headers name their values: MITK's, and NIfTI files with a label table."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io import itk, nifti
from monai_weaksup.io.checks import explain_failure, whole_numbers
from monai_weaksup.io.documents import load_json
from monai_weaksup.io.formats import Format, split_suffix
from monai_weaksup.io.segments import Segment, Segmentation, unique_values

_MITK_GROUPS = "org.mitk.multilabel.segmentation.labelgroups"
_EARLY_MITK_KEY = re.compile(r"org\.mitk\.label_(\d+)_\d+")
_EARLY_MITK_PROPERTY = re.compile(r'<property key="(name|value)"[^<>]*>[^<]*<\w+ value="([^"]*)"')
_TABLE_ENTRY = re.compile(r'<Label\s[^<>]*?Key="(\d+)"[^<>]*>\s*(?:<!\[CDATA\[)?([^<\]]*)')
_PLACEHOLDER = re.compile(r"(new |unnamed )?label[ _]?\d*|\d*", re.IGNORECASE)


class _Label(NamedTuple):
    name: str
    layer: int
    value: int


def read_names(path: Path) -> dict[int, str] | None:
    """Read each label's name by its value, or None if nobody named them."""
    labels = _read_labels(path)
    return dict(zip(_values(labels), (label.name for label in labels), strict=True)) or None


def read_segmentation(path: Path) -> Segmentation | None:
    """Read a segment per label, or None if nobody named them."""
    labels = _read_labels(path)
    if not labels:
        return None
    volume = (nifti if _is_nifti(path) else itk).read_volume(path, None)
    layers = whole_numbers(path, volume.data)
    if max(label.layer for label in labels) >= len(layers):
        raise InputError(f"{path} names more groups of labels than the {len(layers)} that it holds.")
    for index, layer in enumerate(layers):
        named = [0, *(label.value for label in labels if label.layer == index)]
        unnamed = layer[np.isin(layer, named, invert=True)]
        if unnamed.size:
            raise InputError(
                f"{path} names its labels, but not the value {unnamed[0]}. Was it edited by a program that "
                "kept the old names? Save it with a name for every value, or with none."
            )
    segments = (
        Segment(label.name, value, partial(np.equal, layers[label.layer], label.value))
        for label, value in zip(labels, _values(labels), strict=True)
    )
    return Segmentation(volume.grid, tuple(segments))


def _read_labels(path: Path) -> list[_Label]:
    with explain_failure(path, "a label map with names", LookupError, TypeError, AttributeError):
        found = _table_labels(path) if _is_nifti(path) else _mitk_labels(itk.read_fields(path))
    labels = [label for label in found if label.value != 0]
    if all(label.layer == 0 and _PLACEHOLDER.fullmatch(label.name) for label in labels):
        return []
    return labels


def _mitk_labels(fields: Mapping[str, str]) -> list[_Label]:
    """Return the labels in MITK's JSON, or in the piece of XML per label that it wrote before."""
    if _MITK_GROUPS in fields:
        return [
            _Label(str(label["name"]), layer, int(label["value"]))
            for layer, group in enumerate(load_json(fields[_MITK_GROUPS]) or [])
            for label in group.get("labels") or []
        ]
    labels = []
    for key, text in fields.items():
        if match := _EARLY_MITK_KEY.fullmatch(key):
            stated = dict(_EARLY_MITK_PROPERTY.findall(text))
            labels.append(_Label(html.unescape(stated["name"]), int(match[1]), int(stated["value"])))
    return labels


def _table_labels(path: Path) -> list[_Label]:
    """Return the labels in the XML table that Connectome Workbench and TotalSegmentator write."""
    tables = (text for text in nifti.read_extensions(path) if "<LabelTable" in text)
    entries = _TABLE_ENTRY.findall(next(tables, ""))
    return [_Label(html.unescape(name.strip()), 0, int(value)) for value, name in entries]


def _is_nifti(path: Path) -> bool:
    return split_suffix(path)[1] is Format.NIFTI


def _values(labels: Sequence[_Label]) -> Sequence[int]:
    return unique_values([label.value for label in labels])
