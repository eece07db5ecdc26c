"""The labels that strokes imply, and the doubts that keep a voxel out of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monai_weaksup.data.annotations.masks import find_structures
from monai_weaksup.data.grids import grow
from monai_weaksup.data.propagation.completion import complete_strokes, painted_slices
from monai_weaksup.data.propagation.look_alikes import find_look_alikes
from monai_weaksup.plan import UNLABELLED

_CONFIDENCE = 0.6
_REACH_SCALE = 12  # In voxels: the length of a structure whose reach equals its length.
_RIM = 2  # Voxels around a look-alike that partial volume could hide.


class Propagation(NamedTuple):
    """What strokes imply, as channel indices on their grid.

    Attributes:
        labels: Those that are safe to train on, and -1 elsewhere. Its zeros are the implied background.
        completed: The best guess for every voxel.
    """

    labels: np.ndarray
    completed: np.ndarray


def propagate_labels(
    image: np.ndarray, annotation: np.ndarray, *, spacing: Sequence[float] | np.ndarray
) -> Propagation:
    """Spread strokes with the random walker, and keep the result only where it can be trusted.

    A voxel stays unlabelled if:

    - the walker is unsure, as it is at weak edges;
    - it lies in a region that looks like a foreground class and that no background stroke crosses,
      since that may be a lesion that nobody marked;
    - it resembles a foreground class at all, and lies on a slice that nobody painted or far from a small
      structure, since a structure may continue there or have siblings.

    A class that was not painted at all may hide under any label. `PropagatedLabelLoss` allows for that.

    Args:
        image: `(C, X, Y, Z)`.
        annotation: Channel indices `(X, Y, Z)`, with 0 for background and -1 where nobody painted.
            Nothing is implied unless it has both background and foreground.
        spacing: Voxel size in mm.
    """
    painted = annotation >= 0
    classes = np.unique(annotation[painted]).tolist()
    if len(classes) < 2 or classes[0] != 0:
        return Propagation(annotation.astype(np.int16), annotation.clip(min=0))
    completed, confidence = complete_strokes(image, annotation, spacing=spacing)
    spacing, foreground = np.asarray(spacing), completed > 0
    rim = np.rint(_RIM * spacing.min() / spacing).astype(int)
    alike = find_look_alikes(image, annotation, completed, rim)

    doubted = confidence < _CONFIDENCE
    # Just outside a marked structure its own blur looks like it, and there the walker knows better.
    doubted |= ~foreground & grow(alike.unrefuted & ~grow(foreground, rim), rim // 2)
    examined = np.zeros(painted.shape, bool)
    for plane in painted_slices(painted):
        examined[plane] = True
    examined &= _within_reach(foreground, spacing)
    doubted |= ~examined & grow(alike.possible | foreground, rim)
    labels = np.where(painted, annotation, np.where(doubted, UNLABELLED, completed))
    return Propagation(labels.astype(np.int16), completed)


def _within_reach(foreground: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Mark the surroundings of each marked structure, for which its background strokes can speak.

    The reach grows with the square of its length: small structures come in numbers, and large ones do not.
    """
    near = np.zeros(foreground.shape, bool)
    voxel = spacing / spacing.min()
    for _, box, region in find_structures(foreground.view(np.uint8)):
        reach = np.ceil(np.max(region.shape * voxel) ** 2 / _REACH_SCALE / voxel).astype(int)
        near[tuple(slice(max(s.start - r, 0), s.stop + r) for s, r in zip(box, reach, strict=True))] = True
    return near
