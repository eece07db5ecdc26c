"""Learning from another prediction: turning it into a target, and the distance to that target."""

from __future__ import annotations

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_weaksup.losses.context import Context, Term
from monai_weaksup.ops.precision import at_least_single

_MEMORY = 0.95  # Of the running confidences, per call.


class PseudoLabeller(nn.Module):
    """Turn a teacher's probabilities into targets, which are all zero where it is not confident enough.

        y_i = sharpen(p_i, T) [max_k p_ik >= threshold c_k / max_l c_l]

    `k` is the voxel's most likely class, and `c_k` the running mean confidence of the voxels that go to it.
    So a class that the teacher is unsure of gets a lower threshold, instead of losing all its voxels to the
    background (Wang et al. 2023). Counts of voxels would not do as `c`, since organs differ in size.

    Args:
        classes: The number of channels.
        threshold: The least confidence of the class that the teacher is surest of.
        temperature: `T`. Below 1 it sharpens, and 0 gives hard labels.

    Raises:
        ValueError: If `threshold` is not from 0 to 1, or `temperature` is negative.

    Example:
        >>> probabilities = torch.tensor([[[0.99, 0.6, 0.3], [0.01, 0.4, 0.7]]])
        >>> PseudoLabeller(2, threshold=0.9)(probabilities)
        tensor([[[1., 0., 0.],
                 [0., 0., 0.]]])
    """

    confidence: Tensor

    def __init__(self, classes: int, *, threshold: float = 0.95, temperature: float = 0.0) -> None:
        super().__init__()
        if not (0 <= threshold <= 1 and temperature >= 0):
            raise ValueError(
                f"`threshold` must be from 0 to 1 and `temperature` at least 0, got {threshold} and "
                f"{temperature}."
            )
        self.threshold, self.temperature = threshold, temperature
        self.register_buffer("confidence", torch.full((classes,), 1 / classes))

    def extra_repr(self) -> str:
        return f"threshold={self.threshold}, temperature={self.temperature}"

    @torch.no_grad()
    def forward(self, probabilities: Tensor) -> Tensor:
        """Return targets for probabilities `(B, K, *spatial)`. Voxels that are all zero stay so."""
        probabilities = at_least_single(probabilities)
        best, label = probabilities.max(1, keepdim=True)
        hard = torch.zeros_like(probabilities).scatter_(1, label, (best > 0).to(best))
        target = hard
        if self.temperature:
            target = F.normalize((probabilities / best.clamp(min=1e-12)) ** (1 / self.temperature), p=1)
        if not self.threshold:
            return target
        axes = (0, *range(2, hard.ndim))
        counts = hard.sum(axes)
        mean = (hard * best).sum(axes) / counts.clamp(min=1)
        self.confidence.lerp_(mean.to(self.confidence), (1 - _MEMORY) * (counts > 0).to(self.confidence))
        return target * (best >= (self.threshold * self.confidence / self.confidence.max())[label])


class ConsistencyLoss(Term):
    """The distance from the prediction to a teacher's, averaged over all voxels, rejected ones included.

        "kl":      L = T^2 mean_i sum_k y_ik log(y_ik / softmax(z_i / T)_k)
        "squared": L = mean_ik (y_ik - m_i softmax(z_i / T)_k)^2,   m_i = sum_k y_ik

    With hard targets the first is FixMatch's loss, with sharpened ones UDA's, and with targets softened by
    the same `T` it is distillation (Hinton et al. 2015). The second is the mean teacher's and MixMatch's.

    Args:
        distance: `"kl"` or `"squared"`.
        temperature: `T`, which divides the logits `z`.

    Raises:
        ValueError: If `distance` is neither, or `temperature` is not positive.

    Example:
        >>> teacher = torch.tensor([1.0, 0.0]).view(1, 2, 1, 1)
        >>> ConsistencyLoss()(torch.zeros(1, 2, 1, 1), teacher)
        tensor(0.6931)
    """

    def __init__(self, *, distance: Literal["kl", "squared"] = "kl", temperature: float = 1.0) -> None:
        super().__init__()
        if distance not in ("kl", "squared") or not temperature > 0:
            raise ValueError(
                f"`distance` must be 'kl' or 'squared' and `temperature` positive, got {distance!r} and "
                f"{temperature}."
            )
        self.distance, self.temperature = distance, temperature

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        """Return the loss as a scalar.

        Args:
            logits: The student's output, `(B, K, *spatial)`.
            target: Probabilities `y` of that shape, and all zeros on voxels that do not count. No gradient
                reaches them.
        """
        return self.evaluate(Context(logits, target=target))

    def evaluate(self, context: Context) -> Tensor:
        target = self.require(context.target, "target").detach()
        if target.shape != context.logits.shape:
            raise ValueError(
                f"`target` must be {tuple(context.logits.shape)} like the logits, got {tuple(target.shape)}."
            )
        if self.temperature != 1:
            context = Context(at_least_single(context.logits) / self.temperature)
        if self.distance == "squared":
            return (context.probabilities * target.sum(1, keepdim=True) - target).square().mean()
        logs = context.log_probabilities
        return self.temperature**2 * F.kl_div(logs, target.to(logs), reduction="sum") / target[:, 0].numel()
