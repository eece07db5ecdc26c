"""What a few labelled voxels say about the look of each class, and the edge weights that follow."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_weaksup.ops.enclosure import enclosing_box


@dataclass(frozen=True)
class AppearanceSettings:
    """How intensities become histograms and edge weights. Intensities are in standard deviations.

    Attributes:
        bins_per_deviation: The histograms' resolution.
        deviations: They reach this far either side of the mean.
        bandwidth: They are smoothed by this much.
        density_floor: Per bin. An intensity that nobody painted then favours no class.
        intensity_share: The weight of a unit of intensity against a change of class.
        contrast: An edge has half its weight at this multiple of the mean contrast.
        weight_floor: Keeps the graph connected and its matrix well conditioned.
        margin: Voxels around the labels that count towards the mean contrast.
    """

    bins_per_deviation: int = 16
    deviations: int = 4
    bandwidth: float = 0.15
    density_floor: float = 1e-3
    intensity_share: float = 0.2
    contrast: float = 0.5
    weight_floor: float = 1e-4
    margin: int = 3


_RULE = AppearanceSettings()


class Appearance:
    """An image described by the intensities under its labels, with no scale left to set.

    Args:
        image: `(C, *spatial)`, finite and in single precision.
        labels: Class indices, `spatial`, where -1 is unlabelled. At least one voxel must be labelled.
        classes: The indices that occur in `labels`.

    Attributes:
        intensity: Each channel as z-scores of the labelled voxels.
        posterior: The probability of each of `classes` given the intensity alone, `(len(classes), *spatial)`.
            It comes from one smoothed histogram per class and channel, with all classes equally likely.
    """

    def __init__(self, image: np.ndarray, labels: np.ndarray, classes: Sequence[int]) -> None:
        labelled = labels >= 0
        self.intensity = [_standardise(channel, labelled) for channel in image]
        self.posterior = np.ones((len(classes), *labels.shape), np.float32)
        painted, resolution = labels[labelled], _RULE.bins_per_deviation
        size = 2 * _RULE.deviations * resolution
        for channel in self.intensity:
            bins = ((channel + _RULE.deviations) * resolution).clip(0, size - 1).astype(np.intp)
            painted_bins = bins[labelled]
            for posterior, index in zip(self.posterior, classes, strict=True):
                counts = np.bincount(painted_bins[painted == index], minlength=size)
                density = ndimage.gaussian_filter1d(counts / counts.sum(), _RULE.bandwidth * resolution)
                posterior *= (density + _RULE.density_floor).astype(np.float32).take(bins)
            self.posterior /= self.posterior.sum(0)
        self._region = enclosing_box(labelled, _RULE.margin)

    def edge_weights(self, spacing: Sequence[float]) -> np.ndarray:
        """Return the weight in 1/mm^2 from each voxel to the next along each axis, `(axes, *spatial)`.

            d_ij^2 = |P_i - P_j|^2 + intensity_share^2 |I_i - I_j|^2
            w_ij   = (1 / (1 + (d_ij / (contrast * mean d))^2) + weight_floor) / spacing^2

        `P` is the posterior, so texture within a class is a weaker barrier than the same step between two
        classes. The mean is taken around the labels, along the finest axis. The last voxel has weight zero.
        """
        shape = self.posterior.shape[1:]
        features = [*self.posterior, *(_RULE.intensity_share * channel for channel in self.intensity)]
        squared = np.zeros((len(shape), *shape), np.float32)
        for axis, total in enumerate(squared):
            for feature in features:
                total.swapaxes(0, axis)[:-1] += np.diff(feature, axis=axis).swapaxes(0, axis) ** 2
        finest = min(range(len(shape)), key=lambda axis: (shape[axis] == 1, spacing[axis]))
        scale = max(_RULE.contrast * float(np.sqrt(squared[finest][self._region]).mean()), 1e-6)
        weights = scale**2 / (scale**2 + squared) + _RULE.weight_floor
        for axis, edges in enumerate(weights):
            edges /= spacing[axis] ** 2
            edges.swapaxes(0, axis)[-1] = 0
        return weights


def _standardise(channel: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Return z-scores of the labelled voxels, with the whole image's spread where they are all alike."""
    values = channel[labelled].astype(np.float64)
    spread = values.std() or channel.std() or 1
    return (channel - np.float32(values.mean())) / np.float32(spread)
