"""Solve a weighted Laplace equation on a voxel grid, by multigrid-preconditioned conjugate gradients."""

from __future__ import annotations

import warnings

import numpy as np

from monai_weaksup.ops.jit import kernel

JACOBI_DAMPING = 0.8
STRONG_AXIS = 1 / 3  # An axis is coarsened once its mean weight reaches this share of the strongest axis's.
MAX_ITERATIONS = 500


class GridLaplacian:
    """The matrix of `(A x)_i = anchor_i x_i + sum_j w_ij (x_i - x_j)`, where `j` shares a face with `i`.

    A voxel with neither edges nor anchor is left out of the system: its entry in a solution means nothing.
    All arrays are contiguous and in single precision. Loops are vectorised along the last axis. Memory
    traffic limits the speed, so the solver writes into its temporaries instead of making more.

    Args:
        weights: `(3, D, H, W)`. `weights[a]` joins each voxel to the next along axis `a`, and is zero
            where there is no next.
        anchor: How strongly each voxel is pulled to zero, `(D, H, W)`.
    """

    def __init__(self, weights: np.ndarray, anchor: np.ndarray) -> None:
        self.weights = weights
        self.anchor = anchor
        diagonal = anchor.copy()
        for axis, edges in enumerate(weights):
            diagonal += edges
            diagonal += np.roll(edges, 1, axis)
        self._jacobi = np.divide(JACOBI_DAMPING, diagonal, out=diagonal, where=diagonal > 0)
        # Smoothing does nothing along a weakly coupled axis, such as thick slices, so that axis must wait.
        strength = weights.mean((1, 2, 3))
        self._halved = tuple(int(axis > 0 and axis >= STRONG_AXIS * strength.max()) for axis in strength)
        self._coarse = self._coarsen() if any(self._halved) else None

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return `A x`."""
        return apply_laplacian(self.weights, self.anchor, x)

    def solve(self, b: np.ndarray, *, tolerance: float) -> np.ndarray:
        """Return `x` with `A x = b`, once the preconditioned residual has shrunk by `tolerance`."""
        x = np.zeros_like(b)
        residual = b.copy()
        direction = self._precondition(residual)
        error = _dot(residual, direction)
        goal = error * tolerance**2
        for _ in range(MAX_ITERATIONS):
            if error <= goal:
                return x
            change = self(direction)
            step = error / _dot(direction, change)
            residual -= np.multiply(step, change, out=change)
            x += np.multiply(step, direction, out=change)
            estimate = self._precondition(residual)
            error, previous = _dot(residual, estimate), error
            direction *= error / previous
            direction += estimate
        warnings.warn(f"`tolerance` {tolerance} was not reached in {MAX_ITERATIONS} steps.", stacklevel=2)
        return x

    def _precondition(self, b: np.ndarray) -> np.ndarray:
        """Estimate the solution by one V-cycle, which is symmetric and positive as the solver requires."""
        x = self._jacobi * b
        if self._coarse is not None:
            correction = self._coarse._precondition(_restrict(self._residual(b, x), self._halved))
            _add_prolonged(correction, self._halved, x)
            residual = self._residual(b, x)
            x += np.multiply(self._jacobi, residual, out=residual)
        return x

    def _residual(self, b: np.ndarray, x: np.ndarray) -> np.ndarray:
        product = self(x)
        return np.subtract(b, product, out=product)

    def _coarsen(self) -> GridLaplacian:
        """Merge voxels in pairs along the halved axes, adding up the edges between the merged blocks."""
        weights = []
        for axis, edges in enumerate(self.weights):
            if self._halved[axis]:
                edges = edges / 2  # The blocks' centres are twice as far apart.
                edges.swapaxes(0, axis)[::2] = 0  # These lie inside a block.
            weights.append(_restrict(edges, self._halved))
        return GridLaplacian(np.stack(weights), _restrict(self.anchor, self._halved))


def apply_laplacian(weights: np.ndarray, anchor: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return `A x` for the matrix that `GridLaplacian` describes."""
    return _apply(weights, anchor, x, np.empty_like(x))  # NumPy asks for huge pages, and Numba would not.


@kernel
def _apply(weights: np.ndarray, anchor: np.ndarray, x: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Weigh differences, since subtracting from the diagonal would round away weak edges."""
    depth, height, width = x.shape
    for i in range(depth):
        front, back = max(i - 1, 0), min(i + 1, depth - 1)  # At a border, the difference is then zero.
        for j in range(height):
            above, below = max(j - 1, 0), min(j + 1, height - 1)
            for k in range(width):
                value = x[i, j, k]
                out[i, j, k] = (
                    anchor[i, j, k] * value
                    + weights[0, front, j, k] * (value - x[front, j, k])
                    + weights[0, i, j, k] * (value - x[back, j, k])
                    + weights[1, i, above, k] * (value - x[i, above, k])
                    + weights[1, i, j, k] * (value - x[i, below, k])
                )
            for k in range(width - 1):
                out[i, j, k] += weights[2, i, j, k] * (x[i, j, k] - x[i, j, k + 1])
            for k in range(width - 1):
                out[i, j, k + 1] += weights[2, i, j, k] * (x[i, j, k + 1] - x[i, j, k])
    return out


@kernel
def _restrict(fine: np.ndarray, halved: tuple[int, ...]) -> np.ndarray:
    """Add up pairs of voxels along each axis whose entry in `halved` is 1."""
    depth, height, width = fine.shape
    a, b, c = halved
    coarse = np.zeros(((depth + a) >> a, (height + b) >> b, (width + c) >> c), fine.dtype)
    for i in range(depth):
        for j in range(height):
            for k in range(width):
                coarse[i >> a, j >> b, k >> c] += fine[i, j, k]
    return coarse


@kernel
def _add_prolonged(coarse: np.ndarray, halved: tuple[int, ...], fine: np.ndarray) -> None:
    """Add each block's value to its voxels: the transpose of `_restrict`."""
    depth, height, width = fine.shape
    a, b, c = halved
    for i in range(depth):
        for j in range(height):
            for k in range(width):
                fine[i, j, k] += coarse[i >> a, j >> b, k >> c]


def _dot(x: np.ndarray, y: np.ndarray) -> float:
    """Sum each row in single precision and the rows in double, without starting the threads of BLAS."""
    return float(np.einsum("ijk,ijk->ij", x, y).sum(dtype=np.float64))
