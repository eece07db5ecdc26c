"""From markups in world space to strokes on a scan's grid, and to boxes."""

from __future__ import annotations

import itertools
from pathlib import Path

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from monai_weaksup.data.cases import Box, Case
from monai_weaksup.data.class_names import find_class, markup_name, require_class
from monai_weaksup.errors import InputError
from monai_weaksup.io import Format, Grid, Region, Stroke, Volume, read_grid, read_markups, require_format
from monai_weaksup.io.alignment import overlap
from monai_weaksup.plan import UNLABELLED, LabelSpace

_SAMPLES_PER_VOXEL = 4
_EDGE_TOLERANCE = 0.01  # In voxels. A click on the image's very edge is still inside it.


def read_boxes(case: Case, classes: LabelSpace) -> list[Box]:
    """Return the ROI boxes among a case's annotations, in the order of its files.

    Raises:
        InputError: A file is unreadable, or a box names no foreground class or lies outside the image.
    """
    paths = [source.path for source in case.annotations if require_format(source.path) is Format.MARKUPS]
    regions = [(path, mark) for path in paths for mark in read_markups(path) if isinstance(mark, Region)]
    if not regions:
        return []
    boxes, image = [], read_grid(case.image)
    for path, region in regions:
        channel = _channel(path, region, case, classes)
        if channel == 0:
            raise InputError(f"{path} has a box around the background. Draw boxes around structures only.")
        affine = np.linalg.solve(image.to_slicer, region.affine)
        as_voxel = Grid((1, 1, 1), affine @ from_matvec(np.eye(3), np.full(3, 0.5)))
        if overlap(as_voxel, image) is None:
            raise _misplaced(path, f"a box of '{classes.names[channel]}'", case)
        boxes.append(Box(channel, affine))
    return boxes


def draw_markups(path: Path, case: Case, classes: LabelSpace, image: Grid) -> Volume:
    """Mark the voxels of the image's own grid that a file's points, lines and curves pass through.

    Raises:
        InputError: The file is unreadable, or one of them names no class or leaves the image.
    """
    drawn = np.full(image.shape, UNLABELLED, np.int16)
    last = np.array(image.shape) - 1
    strokes = (mark for mark in read_markups(path) if isinstance(mark, Stroke))
    channels = [(_channel(path, stroke, case, classes), stroke.points) for stroke in strokes]
    for channel, points in sorted(channels, key=lambda item: item[0] > 0):  # Background overrides nothing.
        corners = apply_affine(np.linalg.inv(image.placements[0]), points)
        if np.any(np.abs(corners - last / 2) > last / 2 + 0.5 + _EDGE_TOLERANCE):
            raise _misplaced(path, f"a point of '{classes.names[channel]}'", case)
        drawn[tuple(np.rint(_sample_lines(corners)).clip(0, last).astype(int).T)] = channel
    return Volume(drawn, image.affine)


def _channel(path: Path, mark: Stroke | Region, case: Case, classes: LabelSpace) -> int:
    name = markup_name(path, case.name, mark.names, classes.names)
    channel = require_class(path, "markup", name, classes.names)
    if not mark.names[0]:  # The hidden labels of a curve's or a box's points outlive its renaming.
        by_file = find_class(markup_name(path, case.name, (), classes.names), classes.names)
        if by_file not in (None, channel):
            raise InputError(
                f"{path} is named after one class, but its control points are labelled '{name}'. "
                "Rename the file or the points."
            )
    return channel


def _sample_lines(corners: np.ndarray) -> np.ndarray:
    """Return points along the straight lines between `corners`, close enough to skip no voxel."""
    lines = [
        np.linspace(start, stop, int(np.abs(stop - start).max() * _SAMPLES_PER_VOXEL) + 2)
        for start, stop in itertools.pairwise(corners)
    ]
    return np.concatenate([corners, *lines])


def _misplaced(path: Path, what: str, case: Case) -> InputError:
    return InputError(
        f"{path} has {what} outside {case.image}. Was it made for another scan, or are LPS and RAS mixed up?"
    )
