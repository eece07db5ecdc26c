"""Eigenvalues and eigenvectors of small symmetric matrices.

The solvers in `torch.linalg` read a status back from a GPU, so the host would wait for them.
"""

from __future__ import annotations

import math

import torch
from torch import Tensor

_SQUARINGS = 16  # They separate eigenvalues that differ by 0.02%.


def eigenvalues(matrix: Tensor) -> Tensor:
    """Return the eigenvalues of symmetric matrices `(..., D, D)` of size two or three, largest first."""
    if matrix.device.type in ("cpu", "mps"):
        return torch.linalg.eigvalsh(matrix).flip(-1)
    return closed_form_eigenvalues(matrix)


def closed_form_eigenvalues(matrix: Tensor) -> Tensor:
    """Return `eigenvalues` as the roots of the characteristic polynomial (Smith 1961).

    Where roots coincide they share their gradient, which stays finite.
    """
    size, exact = matrix.shape[-1], matrix.double()
    mean = exact.diagonal(dim1=-2, dim2=-1).mean(-1, keepdim=True)
    deviation = exact - mean[..., None] * torch.eye(size, device=matrix.device)
    # The roots lie at equal angles on a circle around their mean.
    radius = (deviation.square().sum((-2, -1))[..., None] * (size - 1) / size).clamp(min=1e-60).sqrt()
    angle = torch.arange(size, dtype=exact.dtype, device=matrix.device) * (-2 * math.pi / size)
    if size == 3:
        cosine = 4 * determinant(deviation / radius[..., None])[..., None]
        angle = angle + cosine.clamp(-1 + 1e-12, 1 - 1e-12).acos() / 3
    return (mean + radius * angle.cos()).to(matrix.dtype)


def determinant(matrix: Tensor) -> Tensor:
    """Return the determinants of matrices `(..., D, D)` of size two or three."""
    if matrix.shape[-1] == 2:
        return matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0]
    first, second, third = matrix.unbind(-1)
    return (first * torch.linalg.cross(second, third)).sum(-1)


def leading_eigenvector(covariance: Tensor) -> Tensor:
    """Return a unit eigenvector of the largest eigenvalue of a covariance `(C, C)`, by repeated squaring."""
    tiny = torch.finfo(covariance.dtype).tiny ** 0.5
    power = covariance + tiny * torch.eye(len(covariance), device=covariance.device)
    for _ in range(_SQUARINGS):
        power = power / power.diagonal().sum()
        power = power @ power
    column = power.index_select(0, power.diagonal().argmax()[None])[0]
    return column / column.norm()
