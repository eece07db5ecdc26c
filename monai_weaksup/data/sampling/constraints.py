"""The bounds and boxes of a batch, as the losses read them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from nibabel.affines import from_matvec
from torch import Tensor

from monai_weaksup.data.cases import PreparedCase
from monai_weaksup.data.sampling.patches import PatchGrid
from monai_weaksup.losses import Boxes
from monai_weaksup.ops.boxes import holds_box

_OPEN = np.array([-np.inf, np.inf], np.float32)
_FILL = (0.05, 1.0)  # Without a prior, wide enough for a thin wall and for a brick.


def constraint_targets(cases: Sequence[PreparedCase], views: Sequence[PatchGrid]) -> dict[str, Any]:
    """Return `affine`, `bounds`, `whole`, `trust` and `boxes`, as `Context` describes them.

    Bounds stay in the scan's own mm, and `affine` carries each view's voxels there, so no pose changes them.
    """
    pairs = list(zip(cases, views, strict=True))
    boxes = [
        (item, channel, np.linalg.solve(view.transform, affine), _fill(case, channel))
        for item, (case, view) in enumerate(pairs)
        for channel, affine in case.boxes.tolist()
    ]
    targets: dict[str, Any] = {
        "trust": torch.from_numpy(np.concatenate([case.trust for case in cases])),
        "affine": torch.from_numpy(np.stack([case.affine @ view.transform for case, view in pairs])).float(),
        "bounds": _bounds(cases),
        "whole": torch.from_numpy(np.stack([_whole(case, view) for case, view in pairs])),
    }
    if boxes:
        targets["boxes"] = Boxes(*(torch.from_numpy(np.array(column)) for column in zip(*boxes, strict=True)))
    return targets


def _bounds(cases: Sequence[PreparedCase]) -> dict[str, Tensor]:
    classes, tables = len(cases[0].known), {}
    for item, case in enumerate(cases):
        for descriptor, channel, component, low, high in case.bounds.tolist():
            if descriptor not in tables:
                numbers = {"volume": 1, "surface": 1, "ratio": classes}.get(descriptor, 3)
                tables[descriptor] = np.tile(_OPEN, (len(cases), classes, numbers, 1))
            tables[descriptor][item, channel, component] = low, high
    return {name: torch.from_numpy(table) for name, table in tables.items() if name != "box_fill"}


def _fill(case: PreparedCase, channel: int) -> tuple[float, float]:
    return next((row[3:] for row in case.bounds.tolist() if row[:2] == ("box_fill", channel)), _FILL)


def _whole(case: PreparedCase, view: PatchGrid) -> np.ndarray:
    """Tell for each class whether the view holds the whole scan, or else all of the class's boxes."""
    to_view = np.linalg.inv(view.transform)
    scan = from_matvec(np.diag(case.annotation.shape).astype(float), [-0.5] * 3)
    whole = np.zeros(len(case.known), bool)
    for channel in np.unique(case.boxes["channel"]):
        boxes = case.boxes["affine"][case.boxes["channel"] == channel]
        whole[channel] = all(holds_box(to_view @ box, view.shape) for box in boxes)
    return whole | holds_box(to_view @ scan, view.shape)
