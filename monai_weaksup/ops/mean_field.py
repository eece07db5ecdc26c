"""Approximate inference in a Potts model, on any affinity."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.precision import at_least_single


@torch.no_grad()
def mean_field(
    affinity: Affinity,
    log_probabilities: Tensor,
    *,
    strength: float,
    iterations: int = 5,
    damping: float = 0.5,
    clamped: Tensor | None = None,
) -> Tensor:
    """Smooth a prediction along the image by damped mean-field updates.

    With `u` the log-probabilities, the fixed points are the stationary points of the free energy

        F(q) = sum_i q_i . (log q_i - u_i) + (strength / 2) sum_ij W_ij (1 - q_i . q_j)

    Starting from `softmax(u)`, each iteration costs one filter pass:

        q <- damping q + (1 - damping) softmax(u + strength W q)

    Args:
        affinity: The weights `W`.
        log_probabilities: `u`, `(B, K, *spatial)`. Logits do as well, and minus infinity rules a class out.
        strength: The weight of the Potts term. Where the degree is one, neighbours that all agree
            overturn a log-odds of this size.
        iterations: The number of updates.
        damping: The share of `q` that an update keeps. `W` is indefinite, so without damping
            neighbours can swap labels for ever. A greater strength needs more.
        clamped: Probabilities to hold fixed, `(B, K, *spatial)`, and all zeros on free voxels.

    Returns:
        `q`, `(B, K, *spatial)`, in at least single precision and without a gradient.

    Raises:
        ValueError: If a setting is out of range or a tensor is not on the image's grid.
    """
    check_mean_field_settings(strength=strength, iterations=iterations, damping=damping)
    affinity.check_grid(log_probabilities, "log_probabilities")
    unary = at_least_single(log_probabilities).contiguous()
    if clamped is not None:
        affinity.check_grid(clamped, "clamped", channels=unary.shape[1])
        clamped = clamped.to(unary.dtype).contiguous()
    free = None if clamped is None else clamped.sum(1, keepdim=True) == 0

    def belief(logits: Tensor) -> Tensor:
        q = logits.softmax(1)
        return q if clamped is None or free is None else torch.where(free, q, clamped)

    q = belief(unary)
    for _ in range(iterations):
        filtered = affinity(q)
        q.lerp_(belief(torch.add(unary, filtered, alpha=strength, out=filtered)), 1 - damping)
    return q


def check_mean_field_settings(*, strength: float, iterations: int, damping: float) -> None:
    """Raise a `ValueError` unless `mean_field` accepts these settings."""
    if not 0 <= strength < math.inf:
        raise ValueError(f"`strength` must be finite and not negative, got {strength}.")
    if not isinstance(iterations, int) or iterations < 1:
        raise ValueError(f"`iterations` must be a positive integer, got {iterations!r}.")
    if not 0 <= damping < 1:
        raise ValueError(f"`damping` must be at least 0 and under 1, got {damping}.")
