"""From a case's annotation files to one training target."""

from __future__ import annotations

import numpy as np
from nibabel.affines import apply_affine

from monai_weaksup.data.cases import UNLABELLED, AnnotationSource, Case, Classes
from monai_weaksup.data.label_mapping import map_labels
from monai_weaksup.data.placement import corners_in, require_same_place, voxel_transform
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, Volume, read_grid, read_labels

__all__ = ["UNLABELLED", "map_labels", "read_annotation"]

_UNKNOWN = -2
_LISTED_VALUES = 5


def read_annotation(case: Case, classes: Classes, grid: Grid) -> np.ndarray:
    """Merge a case's annotation files on a grid.

    Where files disagree, sparse annotations override full masks and later files override earlier ones,
    except that a full mask's background overrides nothing.

    Args:
        case: The case. Its files are checked against its image's own grid.
        classes: What the values in the files mean.
        grid: Any grid, such as the image's at another spacing.

    Returns:
        Channel indices as int16 of `grid.shape`, and `UNLABELLED` wherever nothing is annotated.

    Raises:
        InputError: A file is unreadable, holds a value that is no class, or does not lie on the image.
    """
    merged = np.full(grid.shape, UNLABELLED, np.int16)
    image_grid = read_grid(case.image)
    for source in sorted(case.annotations, key=lambda source: source.unlabelled is not None):
        stored = read_labels(source.path)
        require_same_place(source.path, stored.grid, case.image, image_grid)
        channels = Volume(_decode(stored.data, source, classes), stored.affine)
        if count := _count_outside(channels, _painted(channels.data, source), image_grid):
            raise InputError(
                f"{source.path} has {count:,} painted voxels outside {case.image}. "
                "Was it made for another scan, or was the scan cropped afterwards?"
            )
        mapped = map_labels(channels, grid)
        if source.unlabelled is not None and merged.min() > UNLABELLED:
            for channel in np.setdiff1d(mapped[mapped > 0], merged).tolist():
                raise InputError(
                    f"{source.path} has strokes of '{classes.names[channel]}', which the case's full mask "
                    "lacks, so the rest of it would be trained as something else. Add it to the mask."
                )
        np.copyto(merged, mapped, where=_painted(mapped, source) | (merged == UNLABELLED))
    return merged


def _painted(channels: np.ndarray, source: AnnotationSource) -> np.ndarray:
    """Mark what somebody drew. A full mask's background is only what they left over."""
    return channels > (0 if source.unlabelled is None else UNLABELLED)


def _decode(values: np.ndarray, source: AnnotationSource, classes: Classes) -> np.ndarray:
    """Turn a file's values into channel indices."""
    known = classes.channels_by_value(source.unlabelled)
    low, high = min(0, *known), max(known)
    table = np.full(high - low + 1, _UNKNOWN, np.int16)
    table[list(known)] = list(known.values())  # A negative value indexes from the end.
    channels = table[values] if low <= int(values.min()) and int(values.max()) <= high else None
    if channels is None or channels.min() == _UNKNOWN:
        unknown = np.setdiff1d(values, list(known)).tolist()
        listed = ", ".join(map(str, unknown[:_LISTED_VALUES])) + (", ..." * (len(unknown) > _LISTED_VALUES))
        meanings = ", ".join(
            f"{value} ({'unlabelled' if channel == UNLABELLED else classes.names[channel]})"
            for value, channel in sorted(known.items())
        )
        raise InputError(
            f"{source.path} has the unknown label value{'s' * (len(unknown) > 1)} {listed}. "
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
