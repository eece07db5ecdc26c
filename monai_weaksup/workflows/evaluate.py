"""Scoring predictions against full reference masks."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from monai_weaksup.data.annotations.masks import find_ignore_values, name_classes, number_segments, read_mask
from monai_weaksup.data.annotations.overlaps import Overlaps, find_overlaps, restore_covered, whole_segment
from monai_weaksup.data.annotations.resample import map_labels
from monai_weaksup.data.grids import bounding_box, crop_grid, extend_grid
from monai_weaksup.data.metrics import Score, score_masks
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, Volume, find_masks, match_name, read_segmentation, scan_name
from monai_weaksup.io.alignment import align
from monai_weaksup.plan import UNLABELLED
from monai_weaksup.workflows.evaluation import Evaluation


def evaluate(
    predictions: Path | str,
    references: Path | str,
    *,
    tolerance_mm: float = 2.0,
    missing_as_empty: bool = True,
    class_names: Mapping[int, str] | None = None,
    ignore: int | None = None,
) -> Evaluation:
    """Score predictions by Dice, 95% Hausdorff distance, surface Dice and volume error.

    Files pair by name and are aligned by affine, at the reference's spacing. Segments pair by name with
    each other, and by value with label maps. A class that both masks of a case lack is not scored there.
    One that a single mask has scores 0 and has no distance. Segments that overlap are each scored whole.

    Args:
        predictions: A label map or a segmentation, or a folder of them.
        references: A full mask or a folder of them. Two single files pair whatever their names.
        tolerance_mm: How far apart two surfaces may be and still agree, for surface Dice.
        missing_as_empty: Score a reference without a prediction as if nothing was found. False leaves it
            out of the means, as does a single file of `predictions`. Either way the result's `notes` say so.
        class_names: Names for the label values, instead of `class_1` and so on. Segments must then
            have these names, and their own values do not count.
        ignore: The references' value for voxels that were not annotated, which count for no score. By
            default it is recognised where it is evident.

    Raises:
        InputError: A file is not a mask or lies elsewhere than its partner, no names pair, all
            masks are empty, or a value may be a class or mean "not annotated".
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
    counts_missing = missing_as_empty and Path(predictions).is_dir()
    found = {name: predicted[prediction] for name, prediction in pairs.items()}
    scored = {name: path for name, path in true.items() if name in found or counts_missing}
    class_names = class_names or number_segments([*scored.values(), *found.values()])
    ignored = find_ignore_values(scored.values(), found.values(), class_names) if ignore is None else {ignore}
    found_overlaps, true_overlaps = (find_overlaps(side.values(), class_names) for side in (found, scored))
    scorer = _Scorer(class_names, ignored, found_overlaps, true_overlaps, tolerance_mm)
    scores = {name: scorer.score(found.get(name), path) for name, path in scored.items()}
    names = name_classes((value for by_value in scores.values() for value in by_value), class_names)
    if not names:
        raise InputError(f"There is nothing to score: the masks in {predictions} and {references} are empty.")
    return Evaluation(
        cases={case: {names[value]: s for value, s in by_value.items()} for case, by_value in scores.items()},
        class_names=tuple(names.values()),
        tolerance_mm=tolerance_mm,
        missing_predictions=tuple(name for name in true if name not in pairs),
        missing_references=tuple(name for name in predicted if name not in pairs.values()),
        ignored=tuple(sorted(ignored)),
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


@dataclass(frozen=True)
class _Scorer:
    """What holds for all pairs of files."""

    names: Mapping[int, str]
    ignore: Collection[int]
    predicted_overlaps: Overlaps
    true_overlaps: Overlaps
    tolerance_mm: float

    def score(self, prediction_path: Path | None, reference_path: Path) -> dict[int, Score]:
        prediction, reference = self._read(prediction_path, reference_path)
        # A cropped reference must not hide what was predicted beyond it.
        box = bounding_box(prediction.data > 0)
        grid = extend_grid(reference.grid, crop_grid(prediction.grid, box)) if box else reference.grid
        predicted, true = (_on_grid(mask, mask.data, grid) for mask in (prediction, reference))
        ignored = _on_grid(reference, reference.data == UNLABELLED, grid) > 0 if self.ignore else None
        score = partial(score_masks, grid=grid, tolerance_mm=self.tolerance_mm, ignored=ignored)
        scores = score(predicted, true)
        for value in {*self.predicted_overlaps, *self.true_overlaps} - {*self.ignore}:
            found = _on_grid(prediction, self._whole(prediction_path, prediction, value), grid) > 0
            drawn = _on_grid(reference, self._whole(reference_path, reference, value), grid) > 0
            if not self.predicted_overlaps:
                found = restore_covered(predicted, value, self.true_overlaps[value], true, drawn)
            elif not self.true_overlaps:
                drawn = restore_covered(true, value, self.predicted_overlaps[value], predicted, found)
            if whole := score(found.view(np.uint8), drawn.view(np.uint8)):
                scores[value] = whole[1]
        return dict(sorted(scores.items()))

    def _read(self, prediction_path: Path | None, reference_path: Path) -> tuple[Volume, Volume]:
        reference = read_mask(reference_path, self.names, self.ignore)
        if prediction_path is None:
            return Volume(np.zeros_like(reference.data), reference.affine), reference
        prediction = read_mask(prediction_path, self.names, self.ignore)
        # Slicer saves an empty segmentation as one voxel, which lies anywhere.
        if reference.data.size == 1 and not reference.data.any():
            return prediction, Volume(np.zeros_like(prediction.data), prediction.affine)
        if prediction.data.size == 1 and not prediction.data.any():
            return prediction, reference
        return align(prediction_path, prediction, reference_path, reference.grid), reference

    def _whole(self, path: Path | None, mask: Volume, value: int) -> np.ndarray:
        """Return all of a class in the file that `mask` was read from."""
        if path and mask.data.any() and (segmentation := read_segmentation(path)):
            return whole_segment(path, segmentation, value, self.names)
        return mask.data == value


def _on_grid(mask: Volume, values: np.ndarray, grid: Grid) -> np.ndarray:
    """Carry values from the voxels of a mask to a grid. Outside a cropped mask is background."""
    labels = map_labels(Volume(values.view(np.uint8) if values.dtype == bool else values, mask.affine), grid)
    return np.maximum(labels, 0, out=labels)
