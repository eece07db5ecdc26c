"""From labelled features to prototypes, in closed form."""

from __future__ import annotations

import math
import warnings

import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn import functional as F

from monai_weaksup.data.plausible import plausible_range
from monai_weaksup.inference.few_shot.network import BACKGROUND_PROTOTYPES, CENTROIDS, PrototypeNetwork
from monai_weaksup.inference.few_shot.support import SUPPORT, Support


def fit_support(network: PrototypeNetwork, support: Support) -> None:
    """Fill the network's buffers by mixture discriminant analysis (Hastie and Tibshirani 1996).

    The background is split into clusters by k-means. Those and the other classes are Gaussians that share a
    covariance, and whose priors are their shares of the annotated voxels.
    """
    labels, weights = support.labels, support.weights
    mean, deviation = weights @ support.features, support.features.std(0) + 1e-3
    features = (support.features - mean) / deviation

    variances, directions = torch.linalg.eigh(features.T @ features / len(features))
    leading = (directions / (variances + 1).sqrt())[:, -SUPPORT.clustered_directions :]
    groups = labels + BACKGROUND_PROTOTYPES - 1
    groups[labels == 0] = _clusters(features[labels == 0] @ leading, BACKGROUND_PROTOTYPES)
    centres, _ = _means(features, groups, torch.ones_like(weights), len(network.prototypes))

    residuals = features - centres[groups]
    variances, directions = torch.linalg.eigh(residuals.T @ residuals / len(residuals))
    whitening = directions / (variances + 1 / min(len(support.volumes_ml), SUPPORT.enough_scans)).sqrt()
    # What lies outside the centres' span is equally far from all of them.
    projection = whitening @ torch.linalg.qr((centres @ whitening).T).Q
    network.projection.copy_(projection / deviation[:, None])
    network.offset.copy_(-(mean / deviation) @ projection)
    network.prototypes.copy_(centres @ projection)
    shares = torch.bincount(groups, weights, len(centres))
    network.log_shares.copy_(shares.clamp(min=torch.finfo().tiny).log())

    unit = F.normalize(features @ projection)
    for channel in range(len(network.centroids)):
        own = labels == channel
        summary = _means(unit[own], _clusters(unit[own], CENTROIDS), weights[own], CENTROIDS)
        network.centroids[channel], network.centroid_shares[channel] = summary
    network.volume_ml.copy_(torch.stack([_usual_range(volumes) for volumes in support.volumes_ml.T]))


def _clusters(points: Tensor, most: int) -> Tensor:
    """Number the points by k-means, with as many clusters up to `most` as can all be large enough."""
    for count in range(min(most, len(points) // SUPPORT.smallest_cluster), 1, -1):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One of the clusters is empty")
            clusters = torch.from_numpy(kmeans2(points.numpy(), count, minit="points", seed=0)[1]).long()
        if ((sizes := clusters.bincount()) >= SUPPORT.smallest_cluster)[sizes > 0].all():
            return clusters
    return torch.zeros(len(points), dtype=torch.long)


def _means(points: Tensor, groups: Tensor, weights: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return each group's weighted mean and its total weight. Both are 0 for an empty one."""
    totals = torch.bincount(groups, weights, count)
    sums = points.new_zeros(count, points.shape[1]).index_add_(0, groups, weights[:, None] * points)
    return sums / totals.clamp(min=torch.finfo().tiny)[:, None], totals


def _usual_range(volumes: Tensor) -> Tensor:
    """Return one geometric deviation around the geometric mean of the volumes, or from 0 if one is 0."""
    found = volumes[volumes > 0].numpy()
    if not len(found):
        return torch.tensor([0, torch.inf])
    low, high = plausible_range(found, math.sqrt(1 - 1 / len(found))).tolist()  # That of these scans alone.
    return torch.tensor([0 if (volumes == 0).any() else low, high])
