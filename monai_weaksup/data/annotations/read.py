"""From a case's files to its image and one training target."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from nibabel.affines import apply_affine

from monai_weaksup.data.annotations.markups import draw_markups
from monai_weaksup.data.annotations.resample import map_labels
from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.data.class_names import require_class
from monai_weaksup.data.grids import crop_grid
from monai_weaksup.data.label_model import majority_vote
from monai_weaksup.errors import InputError, first_few
from monai_weaksup.io import (
    Format,
    Grid,
    Segmentation,
    Volume,
    read_channels,
    read_grid,
    read_labels,
    read_segmentation,
    require_format,
)
from monai_weaksup.io.alignment import align, corners_in, overlap, require_geometry, voxel_transform
from monai_weaksup.plan import UNLABELLED, LabelSpace

_UNKNOWN = -2


def read_case_image(case: Case) -> Volume:
    """Read all of a case's channels as float32 `(C, X, Y, Z)`, on the first one's grid.

    Raises:
        InputError: A file is unreadable, or does not lie on the first.
    """
    return read_channels([case.image, *case.other_channels])


def read_annotation(case: Case, classes: LabelSpace, grid: Grid) -> np.ndarray:
    """Merge a case's annotation files on a grid.

    Where files disagree, sparse annotations override full masks and later files override earlier ones,
    except that a full mask's background overrides nothing. Raters take a majority vote instead. Boxes label
    no voxel: see `read_boxes`.

    Args:
        case: The case. Its files are checked against its image's own grid.
        classes: What the values in the files mean.
        grid: Any grid, such as the image's at another spacing.

    Returns:
        Channel indices as int16 of `grid.shape`, and `UNLABELLED` wherever nothing is annotated.

    Raises:
        InputError: A file is unreadable, has a value or name that is no class, or does not lie on the image.
    """
    if case.raters:
        return majority_vote(read_votes(case, classes, grid, case.raters))
    return _merge(case.annotations, case, classes, grid)


def read_votes(case: Case, classes: LabelSpace, grid: Grid, raters: Sequence[str]) -> np.ndarray:
    """Return what `read_annotation` makes of each rater's files alone, as `(raters, X, Y, Z)`."""
    files = ([source for source in case.annotations if source.rater == rater] for rater in raters)
    return np.stack([_merge(sources, case, classes, grid) for sources in files])


def _merge(sources: Iterable[AnnotationSource], case: Case, classes: LabelSpace, grid: Grid) -> np.ndarray:
    merged = np.full(grid.shape, UNLABELLED, np.int16)
    image_grid = read_grid(case.image)
    for source in sorted(sources, key=lambda source: source.unlabelled is not None):
        channels = _read_source(source, case, classes, image_grid)
        mapped = map_labels(_uncrop(channels, source.blank, image_grid, grid), grid)
        if source.unlabelled is None and (inside := overlap(image_grid, grid)):
            mapped[inside] = mapped[inside].clip(min=0)  # What was cropped off a full mask is background.
        if source.unlabelled is not None and merged.min() > UNLABELLED:
            lacking = np.setdiff1d(mapped[mapped > 0], merged)
            if lacking.size:
                raise InputError(
                    f"{source.path} has strokes of '{classes.names[lacking[0]]}', which the case's full mask "
                    "lacks, so the rest of it would be trained as something else. Add it to the mask."
                )
        np.copyto(merged, mapped, where=(mapped > source.blank) | (merged == UNLABELLED))
    return merged


def _read_source(source: AnnotationSource, case: Case, classes: LabelSpace, image: Grid) -> Volume:
    """Read one file as channel indices on its own grid, and refuse it unless it lies on the image."""
    if require_format(source.path) is Format.MARKUPS:
        return draw_markups(source.path, case, classes, image)
    if segmentation := read_segmentation(source.path, scan=image):
        if not segmentation.segments:
            return Volume(np.full(image.shape, source.blank, np.int16), image.affine)
        require_geometry(source.path, segmentation.grid, case.image, image)
        channels = align(source.path, _flatten(segmentation, source, classes), case.image, image)
    else:
        stored = read_labels(source.path)
        require_geometry(source.path, stored.grid, case.image, image)
        stored = align(source.path, stored, case.image, image)
        channels = Volume(_decode(stored.data, source, classes), stored.affine)
    if count := _count_outside(channels, channels.data > source.blank, image):
        raise InputError(
            f"{source.path} has {count:,} painted voxels outside {case.image}. "
            "Was it made for another scan, or was the scan cropped afterwards?"
        )
    return channels


def _uncrop(volume: Volume, blank: int, image: Grid, target: Grid) -> Volume:
    """Restore as much of a cropped file's blank surroundings as can affect a voxel of `target`."""
    shape, corners = np.array(volume.grid.shape), corners_in(image, volume.grid)
    reach = np.ceil(2 * np.abs(voxel_transform(target, volume.grid)[:3, :3]).sum(axis=1))
    before = np.clip(np.floor(-corners.min(axis=0)), 0, reach).astype(int)
    after = np.clip(np.ceil(corners.max(axis=0)) - shape, 0, reach).astype(int)
    if not before.any() and not after.any():
        return volume
    grid = crop_grid(volume.grid, tuple(map(slice, -before, shape + after)))
    return Volume(np.pad(volume.data, np.column_stack([before, after]), constant_values=blank), grid.affine)


def _flatten(segmentation: Segmentation, source: AnnotationSource, classes: LabelSpace) -> Volume:
    """Turn named segments into channel indices."""
    channels = segmentation.flatten(
        lambda segment: require_class(source.path, "segment", segment.name, classes.names), UNLABELLED
    )
    if source.unlabelled is None:
        if (channels.data == 0).any() and channels.data.min() == UNLABELLED:
            raise InputError(
                f"{source.path} is declared a full mask, but has both a background segment and voxels in no "
                "segment. If those are unpainted, set 'unlabelled: 0' in the dataset file."
            )
        channels.data.clip(min=0, out=channels.data)
    return channels


def _decode(values: np.ndarray, source: AnnotationSource, classes: LabelSpace) -> np.ndarray:
    """Turn a file's values into channel indices."""
    known = classes.channels_by_value(source.unlabelled)
    low, high = min(0, *known), max(known)
    table = np.full(high - low + 1, _UNKNOWN, np.int16)
    table[list(known)] = list(known.values())  # A negative value indexes from the end.
    channels = table[values] if low <= int(values.min()) and int(values.max()) <= high else None
    if channels is None or channels.min() == _UNKNOWN:
        unknown = np.setdiff1d(values, list(known)).tolist()
        noun = "values" if len(unknown) > 1 else "value"
        meanings = ", ".join(
            f"{value} ({'unlabelled' if channel == UNLABELLED else classes.names[channel]})"
            for value, channel in sorted(known.items())
        )
        raise InputError(
            f"{source.path} has the unknown label {noun} {first_few(unknown)}. "
            f"The dataset file's 'classes' and 'unlabelled' allow {meanings}."
        )
    strokes = classes.painted_background
    if source.unlabelled is None and strokes and (values == strokes).any() and not values.all():
        raise InputError(
            f"{source.path} is declared a full mask, but has both background strokes ({strokes}) and 0. "
            "If 0 means unpainted, set 'unlabelled: 0' in the dataset file."
        )
    return channels


def _count_outside(volume: Volume, painted: np.ndarray, image: Grid) -> int:
    """Count the painted voxels whose centres lie more than half a voxel beyond the image."""

    def is_outside(points: np.ndarray) -> np.ndarray:
        return np.any((points < -1 + 1e-3) | (points > np.array(image.shape) - 1e-3), axis=1)

    if not is_outside(corners_in(volume.grid, image)).any():
        return 0
    transform = voxel_transform(volume.grid, image)
    planes = (np.insert(np.argwhere(plane), 0, index, axis=1) for index, plane in enumerate(painted))
    return sum(int(is_outside(apply_affine(transform, voxels)).sum()) for voxels in planes)
