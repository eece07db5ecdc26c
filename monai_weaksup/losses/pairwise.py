"""The base of the losses that ask similar voxels to share a class."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from torch import Tensor

from monai_weaksup.losses.context import Context, Term
from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.checks import check_spacing
from monai_weaksup.ops.potts import potts_energy


class PairwiseLoss(Term):
    """An energy on an image-guided affinity `W`, per valid voxel.

    A subclass chooses `W` in `affinity`. The energy is the bilinear Potts model unless it overrides `energy`:

        L = mean_i sum_j W_ij (1 - p_i . p_j)

    Args:
        spacing: Voxel size in mm per spatial axis. None takes it from the context, or else 1 mm.
    """

    def __init__(self, *, spacing: Sequence[float] | None = None) -> None:
        super().__init__()
        self.spacing = None if spacing is None else check_spacing(spacing)

    def forward(self, logits: Tensor, image: Tensor, mask: Tensor | None = None) -> Tensor:
        """Return the loss as a scalar in at least single precision.

        Args:
            logits: Network output, `(B, K, *spatial)`, with two or three spatial axes.
            image: The guide, `(B, C, *spatial)`. No gradient reaches it.
            mask: True on the voxels that count, `(B, 1, *spatial)`. None counts all.
        """
        return self.evaluate(Context(logits, image=image, mask=mask))

    def evaluate(self, context: Context) -> Tensor:
        if context.logits.shape[1] < 2:
            raise ValueError(
                f"`logits` must have at least two classes, got shape {tuple(context.logits.shape)}."
            )
        affinity = self.affinity(context)
        affinity.check_grid(context.logits, "logits")
        energy = self.energy(affinity, context)
        if affinity.mask is None:
            return energy / context.logits[:, 0].numel()
        return energy / affinity.mask.count_nonzero().clamp(min=1)

    @abstractmethod
    def affinity(self, context: Context) -> Affinity:
        """Return `W` for the context's image and mask."""

    def energy(self, affinity: Affinity, context: Context) -> Tensor:
        """Return the energy summed over the valid voxels of the batch."""
        return potts_energy(affinity, context.probabilities)

    def spacing_of(self, context: Context) -> Sequence[float]:
        """Return the voxel size in mm: this loss's own, else the context's, else 1 mm."""
        if self.spacing is not None:
            return self.spacing
        return (1.0,) * (context.logits.ndim - 2) if context.spacing is None else context.spacing
