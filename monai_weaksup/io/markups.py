"""3D Slicer markups files (`.mrk.json`)."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.affines import apply_affine

from monai_weaksup.io.outputs import atomic_path
from monai_weaksup.io.volume import Grid

_SCHEMA = (
    "https://raw.githubusercontent.com/Slicer/Slicer/main/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.4.json#"
)
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0])


def write_boxes(path: Path, boxes: Iterable[tuple[str, Grid]]) -> None:
    """Write boxes as ROI markups, atomically.

    Args:
        path: A `.mrk.json` file.
        boxes: Each box's name, and the voxels that it encloses up to their outer faces.
    """
    content = {"@schema": _SCHEMA, "markups": [_roi(name, grid) for name, grid in boxes]}
    with atomic_path(path) as temporary:
        temporary.write_text(json.dumps(content, indent=2), encoding="utf-8")


def _roi(name: str, grid: Grid) -> dict[str, Any]:
    shape = np.array(grid.shape)
    centre = (_RAS_TO_LPS @ apply_affine(grid.affine, (shape - 1) / 2)).tolist()
    axes = _RAS_TO_LPS @ grid.affine[:3, :3] / grid.spacing
    axes[:, 2] *= np.sign(np.linalg.det(axes))  # The same box, but its orientation is a rotation.
    return {
        "type": "ROI",
        "name": name,
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "roiType": "Box",
        "center": centre,
        "orientation": axes.ravel().tolist(),
        "size": (shape * grid.spacing).tolist(),
        "insideOut": False,
        "controlPoints": [{"id": "1", "label": name, "position": centre, "positionStatus": "defined"}],
    }
