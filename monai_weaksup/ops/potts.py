"""Relaxations of the Potts energy on any affinity, each with value and gradient from one filter pass."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from monai_weaksup.ops.affinity import Affinity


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
    return _KnownGradient.apply(probabilities, energy, filtered)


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
    return _KnownGradient.apply(probabilities, -(p * residual).sum(), residual)


class _KnownGradient(torch.autograd.Function):
    """Give `value` the gradient `-2 * pull` with respect to `x`, so that backward filters nothing."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, value: Tensor, pull: Tensor) -> Tensor:
        ctx.save_for_backward(pull)
        return value.clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        (pull,) = ctx.saved_tensors
        return pull * (-2 * upstream), None, None
