"""One PNG that compares several label maps of a scan."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from monai_weaksup.io import Volume, atomic_path
from monai_weaksup.plan import UNLABELLED
from monai_weaksup.reports.pictures import css_colours, draw
from monai_weaksup.reports.views import choose_views

_DPI = 130
_ROWS = 2
_PANEL_INCHES = 3.0


def save_overlay(
    path: Path, image: Volume, panels: Mapping[str, np.ndarray], class_names: Sequence[str]
) -> None:
    """Save a PNG with a column per panel, on the slices where the first panel has the most foreground.

    Args:
        path: The file to write.
        image: The scan. Its first channel is shown.
        panels: Channel indices on the image's grid, by column title. A panel with `UNLABELLED` voxels
            is drawn as strokes, its background strokes included.
        class_names: The name of each channel, background first.
    """
    volumes = [Volume(labels, image.affine) for labels in panels.values()]
    views = choose_views(volumes[0], count=_ROWS)
    rows = [[draw(view, image, labels) for labels in volumes] for view in views]
    width, height = rows[0][0].size
    row_inches = _PANEL_INCHES * np.clip(height / width, 0.4, 1.6)
    figure = Figure((_PANEL_INCHES * len(panels), row_inches * len(views) + 0.7), layout="constrained")
    grid = figure.subplots(len(views), len(panels), squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for (row, column), axes in np.ndenumerate(grid):
        axes.imshow(rows[row][column], interpolation="nearest")
    for axes, view in zip(grid[:, 0], views, strict=True):
        axes.set_ylabel(view.caption)
    for axes, title in zip(grid[0], panels, strict=True):
        axes.set_title(title, fontsize="medium", parse_math=False)
    has_strokes = any(labels.min() == UNLABELLED for labels in panels.values())
    _add_legend(figure, class_names, first=0 if has_strokes else 1, columns=len(panels) + 1)
    with atomic_path(path) as temporary:
        dpi = max(_DPI, 1.2 * width / _PANEL_INCHES, 1.2 * height / row_inches)
        figure.savefig(temporary, format="png", dpi=dpi)


def _add_legend(figure: Figure, names: Sequence[str], *, first: int, columns: int) -> None:
    handles = [Patch(color=colour) for colour in css_colours(len(names))[first:]]
    legend = figure.legend(
        handles, [""] * len(handles), loc="outside lower center", ncols=columns, frameon=False
    )
    # Set afterwards, since Matplotlib reads a leading underscore or dollar signs in a label as markup.
    for text, name in zip(legend.get_texts(), names[first:], strict=True):
        text.set(text=name, parse_math=False)
