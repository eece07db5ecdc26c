"""The optimiser of the default recipe."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from monai_weaksup.ops.devices import fastest_precision

# A quintic with these coefficients pushes all singular values close to one within a few iterations.
_QUINTIC = (3.4445, -4.775, 2.0315)
_ITERATIONS = 4
_MOMENTUM = 0.9
_FEWEST_CHANNELS = 8


class ConvMuon(torch.optim.AdamW):
    """Muon (Jordan et al. 2024) for the hidden convolutions of a network, and AdamW for the rest.

    Muon flattens a kernel's momentum to a matrix and steps along its nearest orthogonal matrix, so rare
    directions are learnt as fast as common ones. The step is scaled to the size of AdamW's, which lets
    both share one learning rate. `torch.optim.Muon` takes two-dimensional parameters only.

    Args:
        params: The parameters.
        lr: The learning rate.
        weight_decay: Decoupled, as in AdamW.
    """

    def __init__(self, params: Iterable[Tensor], lr: float = 1e-2, weight_decay: float = 0.05) -> None:
        super().__init__(params, lr=lr, weight_decay=weight_decay, foreach=True)

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> None:  # type: ignore[override]
        """Take one step. The gradients of the hidden convolutions are used up."""
        if closure is not None:
            raise ValueError("ConvMuon takes no `closure`.")
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 2 and min(weight.shape[:2]) >= _FEWEST_CHANNELS:
                    self._step_kernel(weight, weight.grad, group["lr"], group["weight_decay"])
                    weight.grad = None  # AdamW skips parameters without a gradient.
        super().step()

    def _step_kernel(self, weight: Tensor, gradient: Tensor, lr: float, weight_decay: float) -> None:
        state = self.state[weight]
        if not state:
            state.update(momentum=torch.zeros_like(weight), step=torch.zeros(()))
        state["momentum"].lerp_(gradient, 1 - _MOMENTUM)
        ahead = gradient.lerp_(state["momentum"], _MOMENTUM).movedim(1, -1)  # A view, if channels are last.
        update = orthogonalise(ahead.reshape(len(weight), -1))
        weight.mul_(1 - lr * weight_decay)
        weight.add_(update.reshape(ahead.shape).movedim(-1, 1), alpha=-lr * 0.2 * max(update.shape) ** 0.5)


def orthogonalise(matrix: Tensor) -> Tensor:
    """Return roughly `U V'` for `matrix = U S V'`, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalise(matrix.T).T
    a, b, c = _QUINTIC
    x = (matrix / (matrix.norm() + 1e-12)).to(getattr(torch, fastest_precision(matrix.device)))
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
