"""3D Slicer markups files (`.mrk.json`, and the older `.fcsv`)."""

from __future__ import annotations

import csv
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import apply_affine, from_matvec

from monai_weaksup.errors import InputError
from monai_weaksup.io.checks import explain_failure
from monai_weaksup.io.documents import read_document, read_json
from monai_weaksup.io.outputs import atomic_path
from monai_weaksup.io.units import mm_per_unit
from monai_weaksup.io.volume import LPS_TO_RAS, Grid

_SCHEMA = (
    "https://raw.githubusercontent.com/Slicer/Slicer/main/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.4.json#"
)
_RAS_TO_LPS = LPS_TO_RAS[:3, :3]
_TO_RAS = {"LPS": _RAS_TO_LPS, "RAS": np.eye(3)}
_POINTS_PER_CURVE_PIECE = 10  # As many as Slicer draws.
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_STATUSES = ("undefined", "preview", "defined", "missing")  # In the order of their numbers in a table.


class Stroke(NamedTuple):
    """A point, a line or a curve.

    Attributes:
        names: What may name its class, the most specific first: a point's label, or the markup's name.
        points: `(N, 3)` in RAS mm, joined by straight lines.
    """

    names: tuple[str, ...]
    points: np.ndarray


class Region(NamedTuple):
    """An ROI box.

    Attributes:
        names: As for a `Stroke`.
        affine: The 4x4 matrix that maps the cube from 0 to 1 onto the box, in RAS mm.
    """

    names: tuple[str, ...]
    affine: np.ndarray


def read_markups(path: Path) -> list[Stroke | Region]:
    """Read everything that was placed.

    Raises:
        InputError: The file is unreadable, or has a markup that marks no structure, such as an angle.
    """
    with explain_failure(path, "a Slicer markups file", LookupError, TypeError, AttributeError, csv.Error):
        is_table = path.suffix.lower() == ".fcsv"
        markups = [_read_fcsv(path)] if is_table else read_json(path)["markups"]
        return [mark for markup in markups for mark in _parse(path, markup)]


def write_boxes(path: Path, boxes: Iterable[tuple[str, Grid]]) -> None:
    """Write boxes as ROI markups, atomically.

    Args:
        path: A `.mrk.json` file.
        boxes: Each box's name, and the voxels that it encloses up to their outer faces.
    """
    _write(path, [_roi(name, grid) for name, grid in boxes])


def write_points(path: Path, name: str, points: Mapping[str, Sequence[float]]) -> None:
    """Write a list of points, atomically.

    Args:
        path: A `.mrk.json` file.
        name: The list's name.
        points: Each point's position in RAS mm, by its label.
    """
    placed = [_control_point(number, *point) for number, point in enumerate(points.items(), start=1)]
    _write(path, [_markup("Fiducial", name) | {"controlPoints": placed}])


def _write(path: Path, markups: list[dict[str, Any]]) -> None:
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps({"@schema": _SCHEMA, "markups": markups}, indent=2), encoding="utf-8")


def _markup(kind: str, name: str) -> dict[str, Any]:
    return {"type": kind, "name": name, "coordinateSystem": "LPS", "coordinateUnits": "mm"}


def _control_point(number: int, label: str, ras: Sequence[float]) -> dict[str, Any]:
    position = (_RAS_TO_LPS @ ras).tolist()
    return {"id": str(number), "label": label, "position": position, "positionStatus": "defined"}


def _roi(name: str, grid: Grid) -> dict[str, Any]:
    shape = np.array(grid.shape)
    centre = _control_point(1, name, apply_affine(grid.affine, (shape - 1) / 2))
    axes = _RAS_TO_LPS @ grid.affine[:3, :3] / grid.spacing
    axes[:, 2] *= np.sign(np.linalg.det(axes))  # The same box, but its orientation is a rotation.
    return _markup("ROI", name) | {
        "roiType": "Box",
        "center": centre["position"],
        "orientation": axes.ravel().tolist(),
        "size": (shape * grid.spacing).tolist(),
        "insideOut": False,
        "controlPoints": [centre],
    }


def _read_fcsv(path: Path) -> dict[str, Any]:
    """Return a table of points as the markup that a JSON file would hold."""
    lines = [line for line in read_document(path).decode("utf-8-sig").splitlines() if line.strip(", ")]
    if not lines:
        raise ValueError("it is empty")
    comments = (line.lstrip("#").partition("=") for line in lines if line.startswith("#"))
    settings = {key.strip(): value.strip(", ") for key, _, value in comments}
    system = settings.get("CoordinateSystem", "RAS")
    columns = settings.get("columns", _FCSV_COLUMNS).split(",")
    rows = csv.DictReader((line for line in lines if not line.startswith("#")), columns, restkey="unlisted")
    points = [
        {
            "label": row["label"],
            "position": [row[axis] for axis in "xyz"],
            # Slicer 5 appends the status without listing it among the columns.
            "positionStatus": _STATUSES[int(row.get("unlisted", [""])[0] or _STATUSES.index("defined"))],
        }
        for row in rows
    ]
    system = {"0": "RAS", "1": "LPS"}.get(system, system)
    return {"type": "Fiducial", "coordinateSystem": system, "controlPoints": points}


def _parse(path: Path, markup: Mapping[str, Any]) -> Iterator[Stroke | Region]:
    kind, name, to_ras = markup["type"], str(markup.get("name") or ""), _to_ras(markup)
    placed = list(filter(_is_placed, markup.get("controlPoints", [])))
    labels = [str(point.get("label") or "") for point in placed]
    points = _numbers([point["position"] for point in placed], len(placed), 3) @ to_ras.T
    if kind == "Fiducial":
        yield from (Stroke((label, name), point[None]) for label, point in zip(labels, points, strict=True))
    elif kind == "ROI":
        yield from _parse_box(path, markup, (name, *labels[:1]), to_ras)
    elif kind not in {"Line", "Curve", "ClosedCurve"}:
        raise InputError(
            f"{path} has a markup of type {kind}. Only points, lines, curves and ROIs mark a class."
        )
    elif placed:
        yield Stroke((name, labels[0]), _spline(points, closed=kind == "ClosedCurve"))


def _is_placed(point: Mapping[str, Any]) -> bool:
    status = point.get("positionStatus", "defined")
    if status not in _STATUSES:
        raise ValueError(f"a point's positionStatus is {status!r}, not one of {', '.join(_STATUSES)}")
    return status == "defined"


def _parse_box(
    path: Path, markup: Mapping[str, Any], names: tuple[str, ...], to_ras: np.ndarray
) -> Iterator[Region]:
    size = _numbers(markup["size"], 3)
    if not size.any():  # It was created, but never drawn.
        return
    edges = to_ras @ _numbers(markup.get("orientation", np.eye(3)), 3, 3) * size
    if markup.get("insideOut") or size.min() <= 0 or np.linalg.matrix_rank(edges) < 3:
        raise InputError(f"{path} has an ROI that is flat or inside out. A box must enclose its structure.")
    yield Region(names, from_matvec(edges, to_ras @ _numbers(markup["center"], 3) - edges.sum(axis=1) / 2))


def _to_ras(markup: Mapping[str, Any]) -> np.ndarray:
    system, unit = markup.get("coordinateSystem", "LPS"), markup.get("coordinateUnits", "mm")
    unit = unit if isinstance(unit, str) else unit[0]  # A coded unit: its value, scheme and meaning.
    if system not in _TO_RAS:
        raise ValueError(f"its coordinates are {system}, not LPS or RAS")
    return _TO_RAS[system] * mm_per_unit(unit)


def _numbers(values: Any, *shape: int) -> np.ndarray:
    numbers = np.array(values, float).reshape(shape)
    if not np.isfinite(numbers).all():
        raise ValueError("a coordinate is not a finite number")
    return numbers


def _spline(points: np.ndarray, *, closed: bool) -> np.ndarray:
    """Return the curve that Slicer draws through control points. The file holds only those."""
    if len(points) < 3:
        return points
    from scipy.interpolate import CubicSpline

    knots = np.concatenate([points, points[:1]]) if closed else points
    spline = CubicSpline(np.arange(len(knots)), knots, bc_type="periodic" if closed else "clamped")
    return spline(np.linspace(0, len(knots) - 1, (len(knots) - 1) * _POINTS_PER_CURVE_PIECE + 1))
