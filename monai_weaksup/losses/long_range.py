"""Losses between all pairs of voxels: the dense CRF, the normalised cut and their sum, the kernel cut."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from monai_weaksup.losses.context import Context
from monai_weaksup.losses.pairwise import PairwiseLoss
from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.checks import check_positive
from monai_weaksup.ops.long_range import LongRangeAffinity
from monai_weaksup.ops.potts import class_cuts


class LongRangePairwiseLoss(PairwiseLoss):
    """The base of the losses on a `LongRangeAffinity`. `DenseCRFLoss` describes the arguments."""

    def __init__(
        self, *, sigma_mm: float = 15.0, sigma_intensity: float = 0.1, spacing: Sequence[float] | None = None
    ) -> None:
        super().__init__(spacing=spacing)
        check_positive(sigma_mm=sigma_mm, sigma_intensity=sigma_intensity)
        self.sigma_mm = sigma_mm
        self.sigma_intensity = sigma_intensity

    def affinity(self, context: Context) -> LongRangeAffinity:
        return LongRangeAffinity(
            self.require(context.image, "image"),
            spacing=self.spacing_of(context),
            sigma_mm=self.sigma_mm,
            sigma_intensity=self.sigma_intensity,
            mask=context.mask,
        )


class DenseCRFLoss(LongRangePairwiseLoss):
    """Penalise any two voxels that look alike but get different classes (Tang et al. 2018).

        G(d) = exp(-|d|^2 / (2 sigma_mm^2))
        W_ij = G(x_i - x_j) exp(-(I_i - I_j)^2 / (2 sigma_intensity^2)) / sum_d G(d)
        L    = mean_i sum_j W_ij (1 - p_i . p_j)

    `p` is the softmax of the logits and `I` the image. `i` and `j` run over the valid voxels, and `d` over
    all offsets in mm. The loss lies between 0 and about 1, and its weight does not depend on the resolution.

    It merges nearby organs of equal intensity. A prediction of one class everywhere costs nothing, so it
    needs a supervised term beside it.

    Args:
        sigma_mm: The distance over which weights fade.
        sigma_intensity: The contrast over which weights fade, in the image's units. The default suits
            intensities from 0 to 1; try 0.3 on z-scores.
        spacing: Voxel size in mm per spatial axis. None takes it from the context, or else 1 mm.

    Raises:
        ValueError: If a length is not positive.

    Example:
        >>> import torch
        >>> loss = DenseCRFLoss(sigma_mm=15, sigma_intensity=0.1, spacing=(10, 1, 1))
        >>> loss(torch.randn(1, 3, 4, 32, 32), torch.rand(1, 1, 4, 32, 32)).shape
        torch.Size([])
    """


class NormalizedCutLoss(LongRangePairwiseLoss):
    """Penalise the share of each class's affinity that leads out of the class (Tang et al. 2018).

        L = mean_k p_k' W (1 - p_k) / (p_k' W 1 + 1e-5 1' W 1)

    The symbols and arguments are those of `DenseCRFLoss`. Each item of the batch has its own ratios and
    counts by its valid voxels. The loss lies between 0 and 1, and an absent class adds nothing.

    A small class counts as much as a large one, so it resists shrinkage, but it favours balanced classes.

    Example:
        >>> import torch
        >>> NormalizedCutLoss()(torch.randn(1, 3, 32, 32), torch.rand(1, 1, 32, 32)).shape
        torch.Size([])
    """

    def energy(self, affinity: Affinity, context: Context) -> Tensor:
        return class_cuts(affinity, context.probabilities).normalized_energy()


class KernelCutLoss(LongRangePairwiseLoss):
    """The dense CRF and the normalised cut together, from one pass of the filter (Tang et al. 2018).

        L = DenseCRFLoss + cut_weight NormalizedCutLoss

    Both use the same `W`. For a different one each, add the two losses instead.

    Args:
        cut_weight: The weight of the normalised cut.
        sigma_mm: As in `DenseCRFLoss`.
        sigma_intensity: As in `DenseCRFLoss`.
        spacing: As in `DenseCRFLoss`.

    Example:
        >>> import torch
        >>> KernelCutLoss(cut_weight=0.1)(torch.randn(1, 3, 32, 32), torch.rand(1, 1, 32, 32)).shape
        torch.Size([])
    """

    def __init__(
        self,
        *,
        cut_weight: float = 0.1,
        sigma_mm: float = 15.0,
        sigma_intensity: float = 0.1,
        spacing: Sequence[float] | None = None,
    ) -> None:
        super().__init__(sigma_mm=sigma_mm, sigma_intensity=sigma_intensity, spacing=spacing)
        check_positive(cut_weight=cut_weight)
        self.cut_weight = cut_weight

    def energy(self, affinity: Affinity, context: Context) -> Tensor:
        cuts = class_cuts(affinity, context.probabilities)
        return cuts.cut.sum() + self.cut_weight * cuts.normalized_energy()
