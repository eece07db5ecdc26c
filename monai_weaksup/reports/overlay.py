"""Pictures of label maps over their scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from nibabel.orientations import apply_orientation, io_orientation

from monai_weaksup.data.cases import UNLABELLED
from monai_weaksup.data.placement import slice_axis
from monai_weaksup.io import Grid, Volume, atomic_path

_DPI = 130
_ROWS = 2
_PANEL_INCHES = 3.0
_BACKGROUND_COLOUR = "#56b4e9"
_FIRST_COLOURS = ("#e69f00", "#009e73", "#cc79a7", "#f0e442", "#d55e00")  # Okabe and Ito's, for all eyes.
_REGION_OPACITY = 0.55


def save_overlay(
    path: Path, image: Volume, panels: Mapping[str, np.ndarray], class_names: Sequence[str]
) -> None:
    """Save a PNG with a column per panel, on the slices with the most foreground strokes.

    Without any strokes, the slices with the most foreground are shown. The subject's right, front and
    top point right or up.

    Args:
        path: The file to write.
        image: The scan. Its first channel is shown.
        panels: Channel indices on the image's grid, by column title. A panel with `UNLABELLED` voxels
            is drawn as strokes, its background strokes included.
        class_names: The name of each channel, background first.
    """
    sparse = {title: labels for title, labels in panels.items() if labels.min() == UNLABELLED}
    axis = _drawing_axis(list(sparse.values()), image.grid)
    indices = _busiest_slices([*sparse.values()], axis) or _busiest_slices([*panels.values()], axis)
    indices = indices or [image.grid.shape[axis] // 2]
    orientation = io_orientation(image.affine)

    def upright(volume: np.ndarray, index: int) -> np.ndarray:
        plane = apply_orientation(np.take(volume, [index], axis), orientation)
        return plane.squeeze(int(orientation[axis, 0])).T

    across, up = sorted(set(range(3)) - {axis}, key=lambda other: orientation[other, 0])
    width_mm, height_mm = (image.grid.spacing * image.grid.shape)[[across, up]]
    placement: dict = {"origin": "lower", "extent": (0, width_mm, 0, height_mm), "interpolation": "nearest"}
    height = _PANEL_INCHES * np.clip(height_mm / width_mm, 0.4, 1.6)
    figure = Figure((_PANEL_INCHES * len(panels), height * len(indices) + 0.7), layout="constrained")
    colours = _colours(len(class_names))
    for row, index in zip(figure.subplots(len(indices), len(panels), squeeze=False), indices, strict=True):
        grey = upright(image.data[0], index)
        darkest, brightest = np.percentile(grey, [0.5, 99.5])
        row[0].set_ylabel(f"slice {index} of axis {axis}")
        for axes, (title, labels) in zip(row, panels.items(), strict=True):
            axes.imshow(grey, cmap="gray", vmin=darkest, vmax=brightest, **placement)
            axes.imshow(_paint(upright(labels, index), colours, strokes=title in sparse), **placement)
            axes.set(xticks=[], yticks=[])
            if index == indices[0]:
                axes.set_title(title, parse_math=False)
    _add_legend(figure, class_names, colours, first=0 if sparse else 1, columns=len(panels) + 1)
    # With fewer pixels than voxels, parts of thin strokes would vanish.
    dpi = max(_DPI, 1.2 * image.grid.shape[across] / _PANEL_INCHES, 1.2 * image.grid.shape[up] / height)
    with atomic_path(path) as temporary:
        figure.savefig(temporary, format="png", dpi=dpi)


def _drawing_axis(sparse: Sequence[np.ndarray], grid: Grid) -> int:
    """Return the axis across the slices that were drawn on, as the one with the fullest slice."""
    axes = dict.fromkeys([slice_axis(grid), 0, 1, 2])
    return max(axes, key=lambda axis: sum(_per_slice(labels != UNLABELLED, axis).max() for labels in sparse))


def _busiest_slices(panels: Sequence[np.ndarray], axis: int) -> list[int]:
    counts = np.atleast_1d(sum(_per_slice(labels > 0, axis) for labels in panels))
    return sorted(int(index) for index in np.argsort(-counts, kind="stable")[:_ROWS] if counts[index])


def _per_slice(mask: np.ndarray, axis: int) -> np.ndarray:
    return np.moveaxis(mask, axis, 0).sum(axis=(1, 2))


def _colours(count: int) -> np.ndarray:
    named = to_rgba_array([_BACKGROUND_COLOUR, *_FIRST_COLOURS])
    further = colormaps["turbo"](np.arange(count) * 0.618 % 1)  # Golden steps keep neighbours apart.
    return np.concatenate([named, further])[:count]


def _paint(labels: np.ndarray, colours: np.ndarray, *, strokes: bool) -> np.ndarray:
    rgba = colours[labels]
    rgba[..., 3] = labels != UNLABELLED if strokes else _REGION_OPACITY * (labels > 0)
    return rgba


def _add_legend(
    figure: Figure, names: Sequence[str], colours: np.ndarray, *, first: int, columns: int
) -> None:
    handles = [Patch(color=colour) for colour in colours[first:]]
    legend = figure.legend(
        handles, [""] * len(handles), loc="outside lower center", ncols=columns, frameon=False
    )
    # Set afterwards, since Matplotlib reads a leading underscore or dollar signs in a label as markup.
    for text, name in zip(legend.get_texts(), names[first:], strict=True):
        text.set(text=name, parse_math=False)
