"""The box around a few labelled voxels, and what its faces say about everything outside it."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

MAJORITY = 0.6  # Above one half, to allow for the paths outside the box that a solution inside it ignores.


def enclosing_box(labelled: np.ndarray, margin: int) -> tuple[slice, ...]:
    """Return the bounding box of the true voxels, of which there must be one, widened within the image."""
    box = []
    for axis, size in enumerate(labelled.shape):
        hits = np.flatnonzero(labelled.any(tuple(other for other in range(labelled.ndim) if other != axis)))
        box.append(slice(max(int(hits[0]) - margin, 0), min(int(hits[-1]) + 1 + margin, size)))
    return tuple(box)


def extend_if_enclosed(inside: Tensor, box: tuple[slice, ...], shape: torch.Size) -> Tensor | None:
    """Extend a walker's probabilities from the box around its seeds to the image, if one class encloses it.

    A walk from outside reaches a seed only through the box's faces, so its probabilities are an average of
    theirs. If one class has the majority all over the faces, it has it everywhere outside.

    Args:
        inside: Probabilities in the box, `(K, *box)`.
        box: A part of the image that is smaller than the whole.
        shape: The image's spatial shape.

    Returns:
        `(K, *shape)` with the faces' mean outside the box, or None if the faces disagree.
    """
    faces = torch.cat(
        [
            inside.select(axis + 1, end).flatten(1)
            for axis, (side, size) in enumerate(zip(box, shape, strict=True))
            for end, is_cut in ((0, side.start > 0), (-1, side.stop < size))
            if is_cut
        ],
        dim=1,
    )
    if faces.amin(1).max() < MAJORITY:
        return None
    whole = faces.mean(1, keepdim=True).repeat(1, shape.numel()).view(-1, *shape)
    whole[(slice(None), *box)] = inside
    return whole
