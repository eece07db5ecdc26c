"""Where a structure probably lies, judged from its box, its moments or its seeds."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage

from monai_weaksup.data.annotations.supervision import Supervision
from monai_weaksup.data.cases import ball_radius_mm, middles, range_of
from monai_weaksup.data.grids import bounding_box
from monai_weaksup.ops import geodesic_distance
from monai_weaksup.ops.boxes import BoxOnGrid, box_corners, place_box

_MOMENTS = ("centroid", "spread", "correlation")
_SURFACE = 5  # The squared Mahalanobis distance of a solid ellipsoid's surface.


@dataclass(frozen=True)
class ShapeRule:
    """How a structure is estimated from its box, moments or seeds, and grown to its size.

    Attributes:
        box_fill: The share of an upright box that an organ fills. A true ellipsoid fills 0.52.
        box_doubt: The factors by which the true volume may differ from that.
        nested: A box counts as inside another within this share of the sides from its middle.
        nested_room: The share of its volume that it takes from the outer structure, since a wall fills well.
        focus: How sharply the edges near a box's middle are preferred in judging how a structure leans.
        reach: How far a structure may extend from its seeds, in radii of a ball of its largest volume.
        edge_cost: In the same radii, the distance that one standard deviation of contrast is worth.
        blur: The smoothing of images and evidence, in the finest voxels.
        bins: Of the histograms that compare a structure's intensities with those around it.
        surroundings: Around it means in this many times its volume.
        rounds: How often each class's threshold is set against those of the others.
        wide_range: Volumes that vary by more than this factor suggest lesions, and so unmarked siblings.
        moments_trust: The `trust` of labels from moments, which fix a shape well.
        box_trust: From a box, which fixes it roughly.
        seeds_trust: From seeds, which hardly fix it at all.
    """

    box_fill: float = 0.47
    box_doubt: tuple[float, float] = (0.45, 1.5)
    nested: float = 0.7
    nested_room: float = 0.7
    focus: float = 3
    reach: float = 4
    edge_cost: float = 4
    blur: float = 0.6
    bins: int = 32
    surroundings: float = 3
    rounds: int = 3
    wide_range: float = 4
    moments_trust: float = 1.0
    box_trust: float = 0.1
    seeds_trust: float = 0.0


RULE = ShapeRule()


class ShapeEstimate(NamedTuple):
    """A ranking of the voxels near one structure.

    Attributes:
        channel: Its class.
        window: The voxels that are ranked.
        score: Like a log-density, which falls by 2.5 from the middle to the surface. It is minus
            infinity where the structure cannot be.
        fewest: How many voxels it has at least.
        most: How many at most.
        trust: The weight that its labels deserve once a network has learnt from them.
    """

    channel: int
    window: tuple[slice, ...]
    score: np.ndarray
    fewest: float
    most: float
    trust: float

    @property
    def typical(self) -> float:
        """How many voxels it probably has."""
        return math.sqrt(max(self.fewest, 1) * self.most)


def estimate_shapes(image: np.ndarray, supervision: Supervision, channel: int) -> list[ShapeEstimate]:
    """Estimate the structure in each box of a class, or else the whole class, unless too little is known."""
    fewest, most = (ml / supervision.grid.voxel_ml for ml in supervision.volume_ml(channel))
    if boxes := [box.affine for box in supervision.boxes if box.channel == channel]:
        known = (fewest if len(boxes) == 1 else 0, most)
        return [_from_box(image, supervision, channel, affine, known) for affine in boxes]
    if estimate := _from_moments(image, supervision, channel, fewest, most):
        return [estimate]
    if supervision.marked[channel] and most < math.inf:
        return [_from_seeds(image, supervision, channel, fewest, most)]
    return []


def blur(values: np.ndarray, spacing: np.ndarray) -> np.ndarray:
    """Smooth the last three axes just enough to calm noise, and hardly across thick slices."""
    return ndimage.gaussian_filter(values, RULE.blur * spacing.min() / spacing, axes=(-3, -2, -1))


def _from_box(
    image: np.ndarray, supervision: Supervision, channel: int, affine: np.ndarray, known: tuple[float, float]
) -> ShapeEstimate:
    """Fit an ellipsoid that touches all six faces.

    Every correlation matrix gives one such ellipsoid, so an oblique structure gets a slim one.
    """
    box = place_box(affine, supervision.grid.shape)
    correlation = _lean(image, supervision.grid.spacing, affine, box)
    inside, position = box.inside.numpy(), 2 * box.position.numpy() - 1
    score = np.where(inside, _log_density(position, correlation / _SURFACE), -np.inf)

    room = int(inside.sum())
    least_share, most_share = range_of(supervision.bounds, "box_fill", channel)
    low, high = max(known[0], least_share * room), min(known[1], most_share * room, room)
    typical = RULE.box_fill * math.sqrt(np.linalg.det(correlation)) * room
    for other in supervision.boxes:  # A box inside this one holds a cavity or a lesion, which takes up room.
        nested = np.linalg.solve(affine, other.affine)
        share = abs(np.linalg.det(nested))
        if other.channel != channel and share < 1 and np.abs(box_corners(nested) - 0.5).max() < RULE.nested:
            typical *= 1 - RULE.nested_room * share
    fewest, most = (min(max(typical * factor, low), high) for factor in RULE.box_doubt)
    return ShapeEstimate(channel, box.window, score, fewest, most, RULE.box_trust)


def _lean(image: np.ndarray, spacing: np.ndarray, affine: np.ndarray, box: BoxOnGrid) -> np.ndarray:
    """Estimate the correlation matrix of a structure along its box's axes, from the way that edges run.

    The covariance of a shape is about the inverse of the mean outer product of its normals.
    """
    inside, crop = box.inside.numpy(), blur(image[(slice(None), *box.window)], spacing)
    slopes = [np.gradient(crop, axis=a) if crop.shape[a] > 1 else np.zeros_like(crop) for a in (1, 2, 3)]
    normals = np.stack(slopes, -1)[:, inside] @ affine[:3, :3]
    # Edges near the corners belong to other things.
    weights = np.exp(-RULE.focus * np.square(2 * box.position.numpy()[:, inside] - 1).sum(0))
    tensor = np.einsum("cni,n,cnj->ij", normals, weights, normals, optimize=True)
    covariance = np.linalg.inv(tensor + (0.01 * tensor.trace() + 1e-12) * np.eye(3))
    return covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))


def _from_moments(
    image: np.ndarray, supervision: Supervision, channel: int, fewest: float, most: float
) -> ShapeEstimate | None:
    """Place the ellipsoid that has the stated centroid and covariance.

    Spreads that are not stated are a ball's, and correlations come from the image.
    """
    centroid, spread, pairs = (middles(supervision.bounds, name, channel) for name in _MOMENTS)
    grid = supervision.grid
    if np.isnan(centroid).any() or (np.isnan(spread).any() and most == math.inf):
        return None
    spread = np.nan_to_num(spread, nan=ball_radius_mm(most * grid.voxel_ml) / math.sqrt(_SURFACE))
    to_voxels, half_mm = np.linalg.inv(grid.affine), math.sqrt(_SURFACE) * spread
    correlation, trust = np.eye(3), RULE.moments_trust
    if np.isnan(pairs).any():
        around = to_voxels @ from_matvec(np.diag(2 * half_mm), centroid - half_mm)
        correlation = _lean(image, grid.spacing, around, place_box(around, grid.shape))
        trust = RULE.box_trust
    for (row, column), stated in zip(itertools.combinations(range(3), 2), pairs, strict=True):
        if not math.isnan(stated):
            correlation[row, column] = correlation[column, row] = stated
    variances, axes = np.linalg.eigh(
        to_voxels[:3, :3] @ (correlation * np.outer(spread, spread)) @ to_voxels[:3, :3].T
    )
    variances = variances.clip(min=1 / 12)
    if most == math.inf:  # No solid with this covariance is larger than the ellipsoid.
        most = 4 / 3 * math.pi * math.sqrt(np.prod(_SURFACE * variances))
        fewest = max(fewest, most / 2)
    covariance, centre = axes * variances @ axes.T, apply_affine(to_voxels, centroid)
    half = 4 * np.sqrt(covariance.diagonal()) + 1
    box = place_box(from_matvec(np.diag(2 * half), centre - half), grid.shape)
    offsets = (2 * box.position.numpy() - 1) * half[:, None, None, None]
    if offsets.size == 0:
        return None
    return ShapeEstimate(channel, box.window, _log_density(offsets, covariance), fewest, most, trust)


def _from_seeds(
    image: np.ndarray, supervision: Supervision, channel: int, fewest: float, most: float
) -> ShapeEstimate:
    """Rank voxels by their distance from the seeds, along paths that avoid edges."""
    seeds, grid = supervision.annotation == channel, supervision.grid
    spacing, radius = grid.spacing, ball_radius_mm(most * grid.voxel_ml)
    window = bounding_box(seeds, np.ceil(RULE.reach * radius / spacing).astype(int)) or ()
    distance = geodesic_distance(
        torch.from_numpy(blur(image[(slice(None), *window)], spacing)),
        torch.from_numpy(np.where(seeds[window], 0, -1)),
        spacing=tuple(spacing),
        mm_per_intensity=RULE.edge_cost * radius,
    )[0].numpy()
    surface = max(np.quantile(distance, min((fewest + most) / 2 / distance.size, 1)), spacing.min())
    score = -_SURFACE / 2 * np.square(distance / surface)
    return ShapeEstimate(channel, window, score, fewest, most, RULE.seeds_trust)


def _log_density(offsets: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return -0.5 * (np.tensordot(np.linalg.inv(covariance), offsets, 1) * offsets).sum(0).astype(np.float32)
