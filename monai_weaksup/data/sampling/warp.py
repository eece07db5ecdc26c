"""Cutting a rotated, scaled patch out of a case without harming its annotation."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from monai_weaksup.data.cases import PreparedCase
from monai_weaksup.ops.jit import kernel

_EDGE = 1e-3  # In voxels. A neighbour with less weight than this does not take part.


class Patch(NamedTuple):
    """A case's arrays on a patch, channel first. Outside the scan the image is 0 and labels are -1.

    For a full mask, `propagated` equals `label`.
    """

    image: np.ndarray
    mask: np.ndarray
    label: np.ndarray
    propagated: np.ndarray


def cut_patch(case: PreparedCase, transform: np.ndarray, shape: Sequence[int]) -> Patch:
    """Resample a case onto a patch.

    The image is interpolated linearly. Strokes are mapped forward, so that a thin one is neither
    deleted nor thickened, and only the inside of an annotated region is looked up backward.

    Args:
        case: The case.
        transform: The 4x4 matrix from the patch's voxel indices to the case's.
        shape: The size of the patch.
    """
    patch = Patch(
        np.zeros((len(case.image), *shape), np.float32),
        np.zeros((1, *shape), np.bool_),
        np.full((1, *shape), -1, np.int16),
        np.full((1, *shape), -1, np.int16),
    )
    _pull(case.image, case.annotation, case.propagated, transform, *patch)
    if not case.is_full_mask:
        corners = apply_affine(transform, list(itertools.product(*[(-1, size) for size in shape])))
        start, stop = np.clip([corners.min(0), corners.max(0) + 1], 0, case.annotation.shape).astype(np.int64)
        _push(case.annotation, start, stop, np.linalg.inv(transform), patch.label[0])
    return patch


@kernel
def _pull(
    source: np.ndarray,
    annotation: np.ndarray,
    case_propagated: np.ndarray,
    transform: np.ndarray,
    image: np.ndarray,
    mask: np.ndarray,
    label: np.ndarray,
    propagated: np.ndarray,
) -> None:
    """Look up every voxel of the patch in the case."""
    nx, ny, nz = annotation.shape
    for i in range(image.shape[1]):
        for j in range(image.shape[2]):
            for k in range(image.shape[3]):
                x, y, z = _apply(transform, i, j, k)
                if not (-0.5 < x < nx - 0.5 and -0.5 < y < ny - 0.5 and -0.5 < z < nz - 0.5):
                    continue
                (x0, x1, u), (y0, y1, v), (z0, z1, w) = _around(x, nx), _around(y, ny), _around(z, nz)
                for c in range(len(source)):
                    near = _mix(
                        _mix(source[c, x0, y0, z0], source[c, x0, y0, z1], w),
                        _mix(source[c, x0, y1, z0], source[c, x0, y1, z1], w),
                        v,
                    )
                    far = _mix(
                        _mix(source[c, x1, y0, z0], source[c, x1, y0, z1], w),
                        _mix(source[c, x1, y1, z0], source[c, x1, y1, z1], w),
                        v,
                    )
                    image[c, i, j, k] = _mix(near, far, u)
                mask[0, i, j, k] = True
                nearest = (x1 if u > 0.5 else x0, y1 if v > 0.5 else y0, z1 if w > 0.5 else z0)
                if case_propagated.size == 0:
                    label[0, i, j, k] = propagated[0, i, j, k] = annotation[nearest]
                    continue
                propagated[0, i, j, k] = case_propagated[nearest]
                between = min(x, y, z, nx - 1 - x, ny - 1 - y, nz - 1 - z) > -_EDGE
                if (
                    annotation[nearest] >= 0
                    and between
                    and _all_annotated(annotation, x0, x1, y0, y1, z0, z1)
                ):
                    label[0, i, j, k] = annotation[nearest]


@kernel
def _push(
    annotation: np.ndarray, start: np.ndarray, stop: np.ndarray, transform: np.ndarray, label: np.ndarray
) -> None:
    """Drop every annotated voxel where it lands in the patch. Foreground wins over background strokes."""
    filled = label >= 0
    ni, nj, nk = label.shape
    for x in range(start[0], stop[0]):
        for y in range(start[1], stop[1]):
            for z in range(start[2], stop[2]):
                if annotation[x, y, z] >= 0:
                    i, j, k = _apply(transform, x, y, z)
                    if -0.5 < i < ni - 0.5 and -0.5 < j < nj - 0.5 and -0.5 < k < nk - 0.5:
                        voxel = (int(i + 0.5), int(j + 0.5), int(k + 0.5))
                        if not filled[voxel] and label[voxel] <= 0:
                            label[voxel] = annotation[x, y, z]


@kernel
def _apply(m: np.ndarray, i: int, j: int, k: int) -> tuple[float, float, float]:
    return (
        m[0, 0] * i + m[0, 1] * j + m[0, 3] + m[0, 2] * k,
        m[1, 0] * i + m[1, 1] * j + m[1, 3] + m[1, 2] * k,
        m[2, 0] * i + m[2, 1] * j + m[2, 3] + m[2, 2] * k,
    )


@kernel
def _around(position: float, size: int) -> tuple[int, int, float]:
    """Return the voxels on either side of a position, and the weight of the second."""
    position = min(max(position, 0.0), size - 1.0)
    low = int(position + _EDGE)
    high = low + 1 if position - low > _EDGE else low
    return low, high, position - low


@kernel
def _mix(a: float, b: float, weight: float) -> float:
    return a + (b - a) * weight


@kernel
def _all_annotated(annotation: np.ndarray, x0: int, x1: int, y0: int, y1: int, z0: int, z1: int) -> bool:
    lowest = 0
    for x in (x0, x1):
        for y in (y0, y1):
            lowest = min(lowest, annotation[x, y, z0], annotation[x, y, z1])
    return lowest == 0
