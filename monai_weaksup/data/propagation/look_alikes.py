"""Where a scan looks like a painted class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_weaksup.data.grids import grow


@dataclass(frozen=True)
class LookAlikeRule:
    """How much a voxel must resemble a class, where its surroundings are 0 and its strokes 1.

    Attributes:
        faintest: The least resemblance at which a voxel may belong to the class.
        faint_strokes: Or that of this quantile of the class's own strokes, if it is less.
        clear: From here on a voxel is more like the class than like its surroundings.
        strongest: Beyond this it is something else, such as bone beside a liver.
        refuting_voxels: A region with this many voxels of background strokes is no look-alike.
        rim: How many of the finest voxels partial volume blurs a boundary over.
    """

    faintest: float = 0.2
    faint_strokes: float = 0.2
    clear: float = 0.45
    strongest: float = 4.0
    refuting_voxels: int = 2
    rim: int = 2


_RULE = LookAlikeRule()


class LookAlikes(NamedTuple):
    """Masks of the voxels that resemble any foreground class.

    Attributes:
        possible: They resemble it at all.
        unrefuted: They clearly resemble it, in a region that no background stroke has ruled out.
    """

    possible: np.ndarray
    unrefuted: np.ndarray


def rim_voxels(spacing: np.ndarray) -> np.ndarray:
    """Return how many voxels a boundary is blurred over, per axis."""
    return np.rint(_RULE.rim * spacing.min() / spacing).astype(int)


def find_look_alikes(
    image: np.ndarray, annotation: np.ndarray, dense: np.ndarray, rim: np.ndarray
) -> LookAlikes:
    """Compare every voxel with the strokes of each foreground class.

    Resemblance is 0 for the tissue around the marked structures and 1 for the class's strokes. It is
    scored by intensity and by contrast with the neighbourhood, since a faint lesion may be no brighter
    than normal tissue elsewhere.

    Args:
        image: `(C, X, Y, Z)`, with channels on a common scale.
        annotation: Channel indices, with 0 for background and -1 where nobody painted.
        dense: The same with a propagated label for every voxel.
        rim: As `rim_voxels` returns it.
    """
    intensity = image
    for axis in np.flatnonzero(rim):
        intensity = ndimage.correlate1d(intensity, [0.2, 0.6, 0.2], axis + 1)
    contrast = intensity - ndimage.uniform_filter(image, (1, *(4 * rim + 1)))
    background = annotation == 0
    around = grow(dense > 0, 2 * rim) & ~grow(dense > 0, rim // 2)
    around = np.flatnonzero(around if around.any() else background)

    possible, unrefuted = np.zeros((2, *annotation.shape), bool)
    for channel in np.unique(annotation[annotation > 0]):
        strokes = np.flatnonzero(annotation == channel)
        by_intensity = _score(intensity, around, strokes)
        by_intensity[by_intensity > _RULE.strongest] = -np.inf
        by_both = np.minimum(by_intensity, _score(contrast, around, strokes))
        weakest = min(
            _RULE.faintest, np.quantile(by_both.ravel()[strokes], _RULE.faint_strokes, method="nearest")
        )
        possible |= by_both >= weakest
        cores = _unrefuted(by_intensity > _RULE.clear, background)
        unrefuted |= grow(cores, rim // 2) & (by_intensity > _RULE.faintest)
    return LookAlikes(possible | unrefuted, unrefuted)


def _unrefuted(alike: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Keep the regions that no background stroke crosses and that do not fill a corner, as air does."""
    regions, count = ndimage.label(alike)
    kept = np.bincount(regions[background], minlength=count + 1) < _RULE.refuting_voxels
    kept[0] = False
    kept[regions[np.ix_([0, -1], [0, -1], [0, -1])]] = False
    return kept.take(regions)


def _score(feature: np.ndarray, zero: np.ndarray, one: np.ndarray) -> np.ndarray:
    """Project `(C, X, Y, Z)` values on the line between their medians at two sets of flat indices."""
    values = feature.reshape(len(feature), -1)
    origin = np.median(values[:, zero], axis=1)
    direction = np.median(values[:, one], axis=1) - origin
    if (length := direction @ direction) < 1e-12:  # This feature cannot rule any voxel out.
        return np.ones(feature.shape[1:], np.float32)
    return np.einsum("c,c...->...", direction / length, feature) - origin @ direction / length
