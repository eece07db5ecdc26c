"""Label maps whose headers name their values: 3D Slicer's, MITK's, and NIfTI files with a label table."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io import itk, nifti, slicer_segmentation
from monai_weaksup.io.checks import explain_failure, whole_numbers
from monai_weaksup.io.documents import load_json
from monai_weaksup.io.formats import Format, split_suffix
from monai_weaksup.io.segments import Segment, Segmentation, StoredSegment, unique_values

_MITK_GROUPS = "org.mitk.multilabel.segmentation.labelgroups"
_EARLY_MITK_KEY = re.compile(r"org\.mitk\.label_(\d+)_\d+")
_EARLY_MITK_PROPERTY = re.compile(r'<property key="(name|value)"[^<>]*>[^<]*<\w+ value="([^"]*)"')
_TABLE_ENTRY = re.compile(r'<Label\s[^<>]*?Key="(\d+)"[^<>]*>\s*(?:<!\[CDATA\[)?([^<\]]*)')
_PLACEHOLDER = re.compile(r"(new |unnamed )?label[ _]?\d*|\d*", re.IGNORECASE)


def read_names(path: Path) -> dict[int, str] | None:
    """Read each segment's name by its value, or None if nobody named them."""
    stored = _list_labels(path) or _list_segments(path)
    return None if stored is None else dict(zip(_values(stored), (each.name for each in stored), strict=True))


def read_segmentation(path: Path) -> Segmentation | None:
    """Read the segments, or None if nobody named them."""
    labels = _list_labels(path)
    stored = labels or _list_segments(path)
    if stored is None:
        return None
    volume = (nifti if _is_nifti(path) else itk).read_volume(path, None)
    layers = whole_numbers(path, volume.data)
    if layers.size == 1 and not layers.any():  # This is how Slicer saves segments that are all empty.
        return Segmentation(volume.grid, ())
    segments = []
    for (name, layer, own_value), value in zip(stored, _values(stored), strict=True):
        if not 0 <= layer < len(layers):
            raise InputError(f"{path} has {len(layers)} layers, but puts '{name}' in layer {layer}.")
        test = np.not_equal if own_value is None else np.equal
        segments.append(Segment(name, value, partial(test, layers[layer], own_value or 0)))
    if labels:
        _require_named(path, layers, labels)
    return Segmentation(volume.grid, tuple(segments))


def _require_named(path: Path, layers: np.ndarray, labels: Sequence[StoredSegment]) -> None:
    for index, layer in enumerate(layers):
        named = [0, *(label.value or 0 for label in labels if label.layer == index)]
        unnamed = layer[np.isin(layer, named, invert=True)]
        if unnamed.size:
            raise InputError(
                f"{path} names its labels, but not the value {unnamed[0]}. Was it edited by a program that "
                "kept the old names? Save it with a name for every value, or with none."
            )


def _list_segments(path: Path) -> list[StoredSegment] | None:
    return None if _is_nifti(path) else slicer_segmentation.list_segments(path)


def _list_labels(path: Path) -> list[StoredSegment]:
    with explain_failure(path, "a label map with names", LookupError, TypeError, AttributeError):
        found = _table_labels(path) if _is_nifti(path) else _mitk_labels(itk.read_fields(path))
    labels = [label for label in found if label.value != 0]
    if all(label.layer == 0 and _PLACEHOLDER.fullmatch(label.name) for label in labels):
        return []
    return labels


def _mitk_labels(fields: Mapping[str, str]) -> list[StoredSegment]:
    """Return the labels in MITK's JSON, or in the piece of XML per label that it wrote before."""
    if _MITK_GROUPS in fields:
        return [
            StoredSegment(str(label["name"]), layer, int(label["value"]))
            for layer, group in enumerate(load_json(fields[_MITK_GROUPS]) or [])
            for label in group.get("labels") or []
        ]
    labels = []
    for key, text in fields.items():
        if match := _EARLY_MITK_KEY.fullmatch(key):
            stated = dict(_EARLY_MITK_PROPERTY.findall(text))
            labels.append(StoredSegment(html.unescape(stated["name"]), int(match[1]), int(stated["value"])))
    return labels


def _table_labels(path: Path) -> list[StoredSegment]:
    """Return the labels in the XML table that Connectome Workbench and TotalSegmentator write."""
    tables = (text for text in nifti.read_extensions(path) if "<LabelTable" in text)
    entries = _TABLE_ENTRY.findall(next(tables, ""))
    return [StoredSegment(html.unescape(name.strip()), 0, int(value)) for value, name in entries]


def _is_nifti(path: Path) -> bool:
    return split_suffix(path)[1] is Format.NIFTI


def _values(labels: Sequence[StoredSegment]) -> Sequence[int]:
    return unique_values([label.value or 1 for label in labels])
