"""Completing one scan's strokes to a full mask."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch

from monai_weaksup.data.placement import bounding_box
from monai_weaksup.ops.random_walker import random_walker

_MARGIN = 4  # Voxels around the strokes.


def complete_strokes(
    image: np.ndarray, annotation: np.ndarray, *, spacing: Sequence[float] | np.ndarray, crop: bool = True
) -> tuple[np.ndarray, np.ndarray]:
    """Label every voxel with the random walker.

    Strokes usually fill a small part of a scan, so the box around them is solved first. If the background
    closes around the foreground there, everything outside is background too.

    Args:
        image: `(C, X, Y, Z)`.
        annotation: Channel indices `(X, Y, Z)`, and -1 where nobody painted. At least one is painted.
        spacing: Voxel size in mm.
        crop: Whether to try the box first. That needs channel 0 to be the background.

    Returns:
        The channel index of each voxel, and its probability.
    """
    whole = tuple(slice(0, size) for size in annotation.shape)
    labels, confidence = np.zeros(annotation.shape, np.int16), np.ones(annotation.shape, np.float32)
    for box in ((crop and bounding_box(annotation >= 0, margin=_MARGIN)) or whole, whole):
        seeds = torch.from_numpy(annotation[box].astype(np.int32))
        guide = torch.from_numpy(image[(slice(None), *box)].copy())
        best = random_walker(guide, seeds, num_classes=int(seeds.max()) + 1, spacing=tuple(spacing)).max(0)
        labels[box], confidence[box] = best.indices.numpy(), best.values.numpy()
        if not _reaches_a_cut(labels[box], box, annotation.shape):
            break
    return labels, confidence


def _reaches_a_cut(labels: np.ndarray, box: Sequence[slice], shape: Sequence[int]) -> bool:
    """Tell whether foreground touches a face of the box that is not a face of the scan."""
    return any(
        labels.take(face, axis).any()
        for axis, (side, size) in enumerate(zip(box, shape, strict=True))
        for face, is_cut in ((0, side.start > 0), (-1, side.stop < size))
        if is_cut
    )
