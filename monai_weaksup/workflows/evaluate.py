"""Scoring predictions against full reference masks."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from monai_weaksup.data.label_mapping import map_labels
from monai_weaksup.data.masks import name_classes, number_segments, read_mask
from monai_weaksup.data.metrics import Score, score_masks
from monai_weaksup.data.placement import bounding_box, crop_grid, extend_grid, require_same_place
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, find_masks, match_name, scan_name
from monai_weaksup.workflows.evaluation import Evaluation


def evaluate(
    predictions: Path | str,
    references: Path | str,
    *,
    tolerance_mm: float = 2.0,
    missing_as_empty: bool = False,
    class_names: Mapping[int, str] | None = None,
) -> Evaluation:
    """Score predictions by Dice, 95% Hausdorff distance, surface Dice and volume error.

    Files pair by name and are aligned by affine, at the reference's spacing. Segments pair by name with
    each other, and by value with label maps. A class that both masks of a case lack is not scored there.
    One that a single mask has scores 0 and has no distance.

    Args:
        predictions: A label map or a segmentation, or a folder of them.
        references: A full mask or a folder of them. Two single files pair whatever their names.
        tolerance_mm: How far apart two surfaces may be and still agree, for surface Dice.
        missing_as_empty: Score a reference without a prediction as if nothing was found, instead of
            leaving it out of the means. Either way the result's `notes` say so.
        class_names: Names for the label values, instead of `class_1` and so on. Segments must then
            have these names, and their own values do not count.

    Raises:
        InputError: A file is not a mask or lies elsewhere than its partner, no names pair, or all
            masks are empty.
    """
    if not 0 <= tolerance_mm < math.inf:
        raise InputError(f"The tolerance must be a distance of 0 mm or more, but is {tolerance_mm}.")
    predicted, true = _scans_by_name(predictions), _scans_by_name(references)
    if Path(predictions).is_file() and Path(references).is_file():
        pairs = dict(zip(true, predicted, strict=True))
    else:
        pairs = _pair(predicted, true)
    if not pairs:
        raise InputError(
            f"No name in {predictions} (such as {next(iter(predicted))}) pairs with one in {references} "
            f"(such as {next(iter(true))})."
        )
    paired = [path for name, prediction in pairs.items() for path in (true[name], predicted[prediction])]
    class_names = class_names or number_segments([*paired, *(true.values() if missing_as_empty else ())])
    scores = {
        name: _score_files(predicted[pairs[name]] if name in pairs else None, path, class_names, tolerance_mm)
        for name, path in true.items()
        if name in pairs or missing_as_empty
    }
    names = name_classes((value for by_value in scores.values() for value in by_value), class_names)
    if not names:
        raise InputError(f"There is nothing to score: the masks in {predictions} and {references} are empty.")
    return Evaluation(
        cases={case: {names[value]: s for value, s in by_value.items()} for case, by_value in scores.items()},
        class_names=tuple(names.values()),
        tolerance_mm=tolerance_mm,
        missing_predictions=tuple(name for name in true if name not in pairs),
        missing_references=tuple(name for name in predicted if name not in pairs.values()),
    )


def _scans_by_name(path: Path | str) -> dict[str, Path]:
    return {scan_name(scan): scan for scan in find_masks([Path(path)])}


def _pair(predicted: Mapping[str, Path], true: Mapping[str, Path]) -> dict[str, str]:
    """Return each reference's prediction: of the same name, or else with a suffix on either side."""
    same = {name: name for name in true if name in predicted}
    suffixed_references = _match_suffixed(true, predicted)
    pairs = {reference: prediction for prediction, reference in suffixed_references.items()}
    return _match_suffixed(predicted, true) | pairs | same


def _match_suffixed(scans: Mapping[str, Path], others: Mapping[str, Path]) -> dict[str, str]:
    """Map each of `others` that has no namesake in `scans` to the one name there that extends it."""
    matches: dict[str, str] = {}
    for name, path in scans.items():
        stem = match_name(name, others)
        if stem is not None and stem not in scans and matches.setdefault(stem, name) != name:
            raise InputError(f"{scans[matches[stem]]} and {path} both pair with {others[stem]}. Keep one.")
    return matches


def _score_files(
    prediction_path: Path | None, reference_path: Path, names: Mapping[int, str], tolerance_mm: float
) -> dict[int, Score]:
    reference = read_mask(reference_path, names)
    if prediction_path is None:
        prediction = Volume(np.zeros_like(reference.data), reference.affine)
    else:
        prediction = read_mask(prediction_path, names)
        # Slicer saves an empty segmentation as one voxel, which lies anywhere.
        if reference.data.size == 1 and not reference.data.any():
            reference = Volume(np.zeros_like(prediction.data), prediction.affine)
        if prediction.data.size > 1 or prediction.data.any():
            require_same_place(prediction_path, prediction.grid, reference_path, reference.grid)
    # A cropped reference must not hide what was predicted beyond it.
    box = bounding_box(prediction.data > 0)
    grid = extend_grid(reference.grid, crop_grid(prediction.grid, box)) if box else reference.grid
    predicted, true = (map_labels(mask, grid) for mask in (prediction, reference))
    for labels in (predicted, true):
        np.maximum(labels, 0, out=labels)  # Outside a cropped mask is background.
    return score_masks(predicted, true, grid, tolerance_mm=tolerance_mm)
