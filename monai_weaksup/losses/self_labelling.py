"""Training on the Potts model's answer to the current prediction."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from monai_weaksup.losses.context import Context
from monai_weaksup.losses.gated_crf import LocalPairwiseLoss
from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.mean_field import check_mean_field_settings, mean_field


class SelfLabellingLoss(LocalPairwiseLoss):
    """Smooth the prediction with a Potts model, and train on the result (Marin et al. 2019).

        q = mean_field(W, log p), with annotated voxels held at their labels
        L = mean_i -q_i . log p_i

    `p` is the softmax of the logits and `W` a `LocalAffinity`. Mean-field inference replaces the paper's
    graph cuts, so `q` is soft. It is a constant, and a voxel's gradient is `p_i - q_i`: unlike that of
    `GatedCRFLoss`, it does not vanish where the network is confidently wrong. The mean is over valid
    voxels.

    It reinforces what the network already predicts, so start it after some supervised training.

    Args:
        strength: The weight of the Potts term: neighbours that all agree overturn a log-odds of this size.
        iterations: The number of mean-field updates, each one filter pass.
        damping: The share of `q` that an update keeps, at least 0 and under 1.
        radius_mm: As in `GatedCRFLoss`.
        sigma_mm: As in `GatedCRFLoss`.
        sigma_intensity: As in `GatedCRFLoss`.
        spacing: As in `GatedCRFLoss`.

    Raises:
        ValueError: If a setting is out of range or the window is empty.

    Example:
        >>> scribbles = torch.full((1, 1, 32, 32), -1)
        >>> scribbles[..., 16, 8:24] = 1
        >>> loss = SelfLabellingLoss(radius_mm=2, sigma_intensity=0.3)
        >>> loss(torch.randn(1, 3, 32, 32), torch.rand(1, 1, 32, 32), target=scribbles).shape
        torch.Size([])
    """

    def __init__(
        self,
        *,
        strength: float = 10.0,
        iterations: int = 5,
        damping: float = 0.5,
        radius_mm: float = 5.0,
        sigma_mm: float = 6.0,
        sigma_intensity: float = 0.1,
        spacing: Sequence[float] | None = None,
    ) -> None:
        super().__init__(
            radius_mm=radius_mm, sigma_mm=sigma_mm, sigma_intensity=sigma_intensity, spacing=spacing
        )
        check_mean_field_settings(strength=strength, iterations=iterations, damping=damping)
        self.strength = strength
        self.iterations = iterations
        self.damping = damping

    def forward(
        self, logits: Tensor, image: Tensor, mask: Tensor | None = None, *, target: Tensor | None = None
    ) -> Tensor:
        """Return the loss as a scalar in at least single precision.

        Args:
            logits: Network output, `(B, K, *spatial)`, with two or three spatial axes.
            image: The guide, `(B, C, *spatial)`. No gradient reaches it.
            mask: True on the voxels that count, `(B, 1, *spatial)`. None counts all.
            target: Class indices `(B, 1, *spatial)`, where -1 is unlabelled, or probabilities
                `(B, K, *spatial)`, where all zeros is unlabelled. None holds no voxel fixed.
        """
        return self.evaluate(Context(logits, image=image, mask=mask, target=target))

    def energy(self, affinity: Affinity, context: Context) -> Tensor:
        target, classes = context.target, context.logits.shape[1]
        if target is not None:
            affinity.check_grid(target, "target", channels=1 if target.shape[1] == 1 else classes)
            if context.undrawn is not None:  # The background may then hold an organ, so it is not fixed.
                is_partial = context.undrawn.any(1).view(-1, *(1,) * (target.ndim - 1))
                target = target.masked_fill(is_partial & (target == 0), -1)
        labels = mean_field(
            affinity,
            context.log_probabilities,
            strength=self.strength,
            iterations=self.iterations,
            damping=self.damping,
            clamped=None if target is None else _as_probabilities(target, classes),
        )
        if affinity.mask is not None:
            labels.masked_fill_(~affinity.mask, 0)
        return -(labels * context.log_probabilities).sum()


def _as_probabilities(target: Tensor, classes: int) -> Tensor:
    """Turn class indices into one-hot rows, which are all zeros where unlabelled."""
    if target.shape[1] != 1:
        return target
    return target == torch.arange(classes, device=target.device).view(-1, *(1,) * (target.ndim - 2))
