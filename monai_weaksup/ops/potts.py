"""Relaxations of the Potts energy on any affinity, each with value and gradient from one filter pass."""

from __future__ import annotations

import torch
from torch import Tensor

from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.gradient import with_gradient


def potts_energy(affinity: Affinity, probabilities: Tensor) -> Tensor:
    """Return the bilinear Potts energy `sum_ij W_ij (1 - p_i . p_j)`, summed over the batch.

    Args:
        affinity: The weights `W`.
        probabilities: `p`, `(B, K, *spatial)`. It must sum to one over the classes.

    Returns:
        A scalar that can be differentiated once. Its gradient is `-2 W p`.
    """
    p = probabilities.detach()
    filtered = affinity(p)
    # The classes of W p add up to W 1, so the energy is (1 - p) . W p, with no pass for the degree.
    energy = torch.addcmul(filtered, filtered, p, value=-1).sum()
    return with_gradient(energy, probabilities, filtered, scale=-2)


def laplacian_energy(affinity: Affinity, probabilities: Tensor) -> Tensor:
    """Return the quadratic Potts energy `sum_ij W_ij |p_i - p_j|^2 / 2`, summed over the batch.

    Args:
        affinity: The weights `W`.
        probabilities: `p`, `(B, K, *spatial)`. It must sum to one over the classes.

    Returns:
        A scalar that can be differentiated once. Its gradient is `2 (D - W) p`, with `D = diag(W 1)`.
    """
    p = probabilities.detach()
    filtered = affinity(p)
    residual = torch.addcmul(filtered, filtered.sum(1, keepdim=True), p, value=-1)  # (W - D) p
    return with_gradient(-(p * residual).sum(), probabilities, residual, scale=-2)
