"""What a few labelled voxels say about the look of each class, and the edge weights that follow."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from monai_weaksup.ops.enclosure import enclosing_box

BINS_PER_DEVIATION = 16
DEVIATIONS = 4  # The histograms reach this far either side of the mean.
BANDWIDTH = 0.15  # In standard deviations.
DENSITY_FLOOR = 1e-3  # Per bin. An intensity that nobody painted then favours no class.
INTENSITY_SHARE = 0.2  # The weight of one standard deviation of intensity against a change of class.
CONTRAST = 0.5  # An edge has half its weight at this multiple of the mean contrast.
WEIGHT_FLOOR = 1e-4  # Keeps the graph connected and its matrix well conditioned.
MARGIN = 3  # Voxels around the labels that count towards the mean contrast.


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
        painted, size = labels[labelled], 2 * DEVIATIONS * BINS_PER_DEVIATION
        for channel in self.intensity:
            bins = ((channel + DEVIATIONS) * BINS_PER_DEVIATION).clip(0, size - 1).astype(np.intp)
            painted_bins = bins[labelled]
            for posterior, index in zip(self.posterior, classes, strict=True):
                counts = np.bincount(painted_bins[painted == index], minlength=size)
                density = ndimage.gaussian_filter1d(counts / counts.sum(), BANDWIDTH * BINS_PER_DEVIATION)
                posterior *= (density + DENSITY_FLOOR).astype(np.float32).take(bins)
            self.posterior /= self.posterior.sum(0)
        self._region = enclosing_box(labelled, MARGIN)

    def edge_weights(self, spacing: Sequence[float]) -> np.ndarray:
        """Return the weight in 1/mm^2 from each voxel to the next along each axis, `(axes, *spatial)`.

            d_ij^2 = |P_i - P_j|^2 + INTENSITY_SHARE^2 |I_i - I_j|^2
            w_ij   = (1 / (1 + (d_ij / (CONTRAST * mean d))^2) + WEIGHT_FLOOR) / spacing^2

        `P` is the posterior, so texture within a class is a weaker barrier than the same step between two
        classes. The mean is taken around the labels, along the finest axis. The last voxel has weight zero.
        """
        shape = self.posterior.shape[1:]
        features = [*self.posterior, *(INTENSITY_SHARE * channel for channel in self.intensity)]
        squared = np.zeros((len(shape), *shape), np.float32)
        for axis, total in enumerate(squared):
            for feature in features:
                total.swapaxes(0, axis)[:-1] += np.diff(feature, axis=axis).swapaxes(0, axis) ** 2
        finest = min(range(len(shape)), key=lambda axis: (shape[axis] == 1, spacing[axis]))
        scale = max(CONTRAST * float(np.sqrt(squared[finest][self._region]).mean()), 1e-6)
        weights = scale**2 / (scale**2 + squared) + WEIGHT_FLOOR
        for axis, edges in enumerate(weights):
            edges /= spacing[axis] ** 2
            edges.swapaxes(0, axis)[-1] = 0
        return weights


def _standardise(channel: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Return z-scores of the labelled voxels, with the whole image's spread where they are all alike."""
    values = channel[labelled].astype(np.float64)
    spread = values.std() or channel.std() or 1
    return (channel - np.float32(values.mean())) / np.float32(spread)
