"""Plots of a value over the steps of a run."""

from __future__ import annotations

from collections.abc import Mapping
from io import BytesIO

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from monai_weaksup.reports.pictures import Picture

_LINE = "#2b8cc4"
_INK = "#7d858f"  # Legible on a light page and on a dark one.


def plot_curve(name: str, values: Mapping[int, float]) -> Picture:
    """Return an SVG of `values` by step, captioned with `name` and the last value."""
    figure = Figure((3.6, 2.1))
    axes = figure.add_axes((0.17, 0.21, 0.78, 0.75))
    axes.plot(list(values), list(values.values()), color=_LINE, marker="." if len(values) < 10 else "")
    axes.set_xlabel("step", color=_INK)
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=min(0, *values.values()))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(4))
    axes.tick_params(colors=_INK)
    axes.grid(axis="y", color=_INK, alpha=0.25)
    axes.spines[:].set_color(_INK)
    axes.spines[["top", "right"]].set_visible(False)
    stream = BytesIO()
    figure.savefig(stream, format="svg", transparent=True, metadata={"Date": None})
    return Picture.of(stream.getvalue(), "image/svg+xml", f"{name}: ends at {values[max(values)]:.3g}")
