"""Spread strokes over a whole image with the random walker."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from monai_weaksup.ops.appearance import Appearance
from monai_weaksup.ops.checks import check_positive, check_spacing
from monai_weaksup.ops.enclosure import enclosing_box, extend_if_enclosed
from monai_weaksup.ops.jit import run_tasks
from monai_weaksup.ops.multigrid import GridLaplacian, apply_laplacian

BOX_MARGIN = 3  # Voxels around the seeds in the box that is solved first.
APPEARANCE_POWER = 0.15  # Enough to settle voxels that the walker leaves in doubt, too little to overrule it.


def random_walker(
    image: Tensor,
    seeds: Tensor,
    *,
    num_classes: int,
    spacing: Sequence[float] | None = None,
    prior: Tensor | None = None,
    prior_weight: float = 1e-3,
    tolerance: float = 1e-2,
) -> Tensor:
    """Give each voxel the probability that a walk from it first meets a seed of each class (Grady 2006).

    The walk steps between voxels that share a face, and rarely across an edge. `Appearance` derives the
    weights `w` from the intensities under the seeds, so the image needs no normalisation. Each class solves

        sum_j w_ij (p_i - p_j) = 0                          off the seeds, with p one-hot on them

    and the result is weighted slightly by how well the voxel's own intensity fits the class. With a prior
    `q`, what spreads is the seeds' correction `c = p - q`, which fades with distance:

        sum_j w_ij (c_i - c_j) + prior_weight c_i = 0

    So `q` stays as it is far from the seeds, and everywhere if they agree with it. Without a prior,
    the box around the seeds is solved first, and the rest is skipped if one class holds all its faces.

    Args:
        image: `(C, *spatial)`, with two or three spatial axes.
        seeds: Class indices, `spatial`, where -1 is unlabelled.
        num_classes: The number of classes `K`, background included.
        spacing: Voxel size in mm per spatial axis. None is 1 mm.
        prior: A model's probabilities, `(K, *spatial)`, for the seeds to correct.
        prior_weight: In 1/mm^2. A correction fades over `prior_weight ** -0.5` mm in a flat region, and
            sooner across texture and edges.
        tolerance: The factor by which the solver reduces its residual.

    Returns:
        Probabilities, `(K, *spatial)`, in single precision on the image's device; the work is done on the
        CPU. A class that is in neither the seeds nor the prior gets zero.

    Raises:
        ValueError: If the shapes disagree, a value is out of range, or there are neither seeds nor a prior.

    Example:
        >>> image = torch.tensor([[[0.0, 0.0, 0.0, 0.0, 9.0, 9.0]]])
        >>> seeds = torch.tensor([[0, -1, -1, -1, -1, 1]])
        >>> random_walker(image, seeds, num_classes=2).argmax(0)
        tensor([[0, 0, 0, 0, 1, 1]])
    """
    check_positive(prior_weight=prior_weight, tolerance=tolerance)
    _check_inputs(image, seeds, num_classes, prior)
    spacing = (1.0,) * seeds.ndim if spacing is None else check_spacing(spacing, axes=seeds.ndim)
    if prior is not None:
        return _correct(image, seeds, prior, spacing, prior_weight, tolerance).to(image.device)
    box = enclosing_box(seeds.numpy(force=True) >= 0, BOX_MARGIN)
    if seeds[box].numel() <= seeds.numel() / 2:  # A larger box saves too little to risk solving twice.
        inside = _complete(image[(slice(None), *box)], seeds[box], num_classes, spacing, tolerance)
        if (whole := extend_if_enclosed(inside, box, seeds.shape)) is not None:
            return whole.to(image.device)
    return _complete(image, seeds, num_classes, spacing, tolerance).to(image.device)


def spread_corrections(
    weights: np.ndarray, labels: np.ndarray, start: np.ndarray, *, decay: float, tolerance: float
) -> np.ndarray:
    """Return `start + c`, which is one-hot on the labels and solves `(L + decay) c = 0` elsewhere.

    Args:
        weights: The edges of the Laplacian `L`, as `GridLaplacian` takes them.
        labels: Indices into `start`, `(D, H, W)`, where -1 is unlabelled.
        start: Probabilities, `(K, D, H, W)`.
        decay: How strongly the correction `c` is pulled to zero.
        tolerance: The factor by which the solver reduces its residual.
    """
    free = labels < 0
    fixed = np.nonzero(~free)
    no_anchor = np.zeros(labels.shape, np.float32)

    def pull(values: np.ndarray | float) -> np.ndarray:
        """Return each free voxel's weighted sum of the values on the labelled voxels beside it."""
        source = no_anchor.copy()
        source[fixed] = -values
        return apply_laplacian(weights, no_anchor, source) * free

    between_free = np.stack([edges * (free & np.roll(free, -1, axis)) for axis, edges in enumerate(weights)])
    laplacian = GridLaplacian(between_free, pull(1.0) + np.float32(decay) * free)
    result = start.copy()

    def solve(index: int) -> None:
        target = labels[fixed] == index
        result[index] += laplacian.solve(pull(target - start[index][fixed]), tolerance=tolerance)
        result[index][fixed] = target

    run_tasks(solve, range(1, len(start)))
    result[0] = 1 - result[1:].sum(0)  # The classes add up to one, which saves a solve.
    return result


def _complete(
    image: Tensor, seeds: Tensor, num_classes: int, spacing: Sequence[float], tolerance: float
) -> Tensor:
    """Return the probabilities from the seeds alone."""
    layout = _Layout(seeds.shape)
    labels = layout.to_array(seeds.int())[0]
    classes = np.unique(labels[labels >= 0])
    appearance = Appearance(layout.to_array(image.float()), labels, classes.tolist())
    weights = appearance.edge_weights(layout.to_spacing(spacing))
    ranks = np.where(labels < 0, -1, classes.searchsorted(labels))
    start = np.zeros_like(appearance.posterior)
    start[0] = 1
    walked = spread_corrections(weights, ranks, start, decay=0, tolerance=tolerance)
    probabilities = np.zeros((num_classes, *labels.shape), np.float32)
    probabilities[classes] = _normalise(walked * appearance.posterior**APPEARANCE_POWER)
    return layout.to_tensor(probabilities)


def _correct(
    image: Tensor,
    seeds: Tensor,
    prior: Tensor,
    spacing: Sequence[float],
    prior_weight: float,
    tolerance: float,
) -> Tensor:
    """Return the probabilities from a prior and the seeds that correct it."""
    layout = _Layout(seeds.shape)
    labels, start = layout.to_array(seeds.int())[0], layout.to_array(prior.float())
    # Corrections may be of one class only, so the prediction has to show what the others look like.
    known = np.where(labels < 0, start.argmax(0), labels)
    appearance = Appearance(layout.to_array(image.float()), known, np.unique(known).tolist())
    weights = appearance.edge_weights(layout.to_spacing(spacing))
    corrected = spread_corrections(weights, labels, start, decay=prior_weight, tolerance=tolerance)
    return layout.to_tensor(_normalise(corrected))


def _normalise(scores: np.ndarray) -> np.ndarray:
    """Turn scores into probabilities. A correction, or the solver's tolerance, can leave some below zero."""
    scores = scores.clip(min=0)
    return scores / scores.sum(0)


class _Layout:
    """The solver's view of a grid: three axes, with the longest last, where loops are vectorised."""

    def __init__(self, shape: Sequence[int]) -> None:
        self.shape = tuple(shape)
        self.padded = (1,) * (3 - len(shape)) + self.shape
        self.order = np.argsort(self.padded, kind="stable")

    def to_array(self, tensor: Tensor) -> np.ndarray:
        array = tensor.numpy(force=True).reshape(-1, *self.padded)
        return np.ascontiguousarray(array.transpose(0, *self.order + 1))

    def to_spacing(self, spacing: Sequence[float]) -> tuple[float, ...]:
        padded = (1.0,) * (3 - len(spacing)) + tuple(spacing)
        return tuple(padded[axis] for axis in self.order)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        restored = array.transpose(0, *self.order.argsort() + 1)
        return torch.from_numpy(np.ascontiguousarray(restored).reshape(-1, *self.shape))


def _check_inputs(image: Tensor, seeds: Tensor, num_classes: int, prior: Tensor | None) -> None:
    shape = tuple(seeds.shape)
    if len(shape) not in (2, 3) or image.shape[1:] != shape:
        raise ValueError(
            "`image` must be (C, *spatial) and `seeds` (*spatial), with two or three spatial axes, "
            f"got {tuple(image.shape)} and {shape}."
        )
    if not image.isfinite().all():
        raise ValueError("`image` must be finite, but it holds NaN or infinity.")
    lowest, highest = seeds.min().item(), seeds.max().item()
    if seeds.is_floating_point() or lowest < -1 or highest >= num_classes:
        raise ValueError(f"`seeds` must be integers from -1 to {num_classes - 1}, got {lowest} to {highest}.")
    if prior is None:
        if highest < 0:
            raise ValueError("`seeds` must label at least one voxel when there is no `prior`.")
    elif prior.shape != (num_classes, *shape):
        raise ValueError(f"`prior` must be {(num_classes, *shape)}, got {tuple(prior.shape)}.")
    elif not (prior.min() >= 0 and (prior.sum(0) - 1).abs().max() < 0.02):
        raise ValueError("`prior` must hold probabilities that add up to one over the classes, not logits.")
