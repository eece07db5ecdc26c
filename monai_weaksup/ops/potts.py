"""The Potts energy and the cuts between classes on any affinity, each from one filter pass."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.gradient import with_gradient

ABSENT_SHARE = 1e-5  # A class with much less than this share of all affinity drops out of the normalised cut.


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


class Cuts(NamedTuple):
    """Sums of `W` over soft classes `p_k`. They can be differentiated once.

    Attributes:
        cut: `p_k' W (1 - p_k)`, `(B, K)`. Its total is the bilinear Potts energy.
        association: `p_k' W 1`, `(B, K)`.
        voxels: The number of valid voxels, per item or for each alike.
    """

    cut: Tensor
    association: Tensor
    voxels: Tensor | int

    def normalized_energy(self) -> Tensor:
        """Return the mean over classes of `cut / association`, counted once per valid voxel of the batch."""
        total = self.association.detach().sum(1, keepdim=True)
        floor = (ABSENT_SHARE * total).where(total > 0, 1)  # An item may be padding throughout.
        return ((self.cut / (self.association + floor)).mean(1) * self.voxels).sum()


def class_cuts(affinity: Affinity, probabilities: Tensor) -> Cuts:
    """Return the cuts of `probabilities`, `(B, K, *spatial)`, which must sum to one over the classes."""
    filtered = affinity(probabilities.detach()).flatten(2)
    p = probabilities.flatten(2)
    association = (p * filtered.sum(1, keepdim=True)).sum(2)  # The classes of W p add up to W 1.
    within = (p * filtered).sum(2)
    # W p is a constant here, and W is symmetric, so `within` has half the gradient of p' W p.
    cut = association - (2 * within - within.detach())
    return Cuts(cut, association, p.shape[2] if affinity.mask is None else affinity.mask.flatten(1).sum(1))
