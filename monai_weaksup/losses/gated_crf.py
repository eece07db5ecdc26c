"""Potts losses between each voxel and its neighbours in a small box."""

from __future__ import annotations

from collections.abc import Sequence

from torch import Tensor

from monai_weaksup.losses.context import Context
from monai_weaksup.losses.pairwise import PairwiseLoss
from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.checks import check_positive
from monai_weaksup.ops.local import LocalAffinity
from monai_weaksup.ops.local.window import Window
from monai_weaksup.ops.potts import laplacian_energy


class LocalPairwiseLoss(PairwiseLoss):
    """The base of the losses on a `LocalAffinity`. `GatedCRFLoss` describes the arguments."""

    def __init__(
        self,
        *,
        radius_mm: float = 5.0,
        sigma_mm: float = 6.0,
        sigma_intensity: float = 0.1,
        spacing: Sequence[float] | None = None,
    ) -> None:
        super().__init__(spacing=spacing)
        check_positive(radius_mm=radius_mm, sigma_mm=sigma_mm, sigma_intensity=sigma_intensity)
        if spacing is not None:  # Reject an empty window now, not at the first batch.
            Window.from_mm(radius_mm=radius_mm, sigma_mm=sigma_mm, spacing=spacing)
        self.radius_mm = radius_mm
        self.sigma_mm = sigma_mm
        self.sigma_intensity = sigma_intensity

    def affinity(self, context: Context) -> LocalAffinity:
        return LocalAffinity(
            self.require(context.image, "image"),
            spacing=self.spacing_of(context),
            radius_mm=self.radius_mm,
            sigma_mm=self.sigma_mm,
            sigma_intensity=self.sigma_intensity,
            mask=context.mask,
        )


class GatedCRFLoss(LocalPairwiseLoss):
    """Penalise neighbours that look alike but get different classes (Obukhov et al. 2019).

        G(d) = exp(-|d|^2 / (2 sigma_mm^2))
        W_ij = G(x_i - x_j) exp(-|I_i - I_j|^2 / (2 sigma_intensity^2))
        L    = mean_i sum_j W_ij (1 - p_i . p_j) / sum_d G(d)

    `p` is the softmax of the logits and `I` the image. `j` and the offset `d`, in mm, run over the box of
    `floor(radius_mm / spacing)` voxels per axis, without its centre. Pairs that leave the image or the
    mask do not count, and the mean is over valid voxels. The loss lies between 0 and 1 at any radius.

    It also rewards confidence, so it can freeze early mistakes: ramp its weight in. A prediction of one
    class everywhere costs nothing, so it needs a supervised term beside it.

    Args:
        radius_mm: Half the side of the box. An axis with a larger spacing has no neighbours along it.
        sigma_mm: The distance over which weights fade.
        sigma_intensity: The contrast over which weights fade, in the image's units. The default suits
            intensities from 0 to 1; try 0.3 on z-scores.
        spacing: Voxel size in mm per spatial axis. None takes it from the context, or else 1 mm.

    Raises:
        ValueError: If a length is not positive or the window is empty.

    Example:
        >>> import torch
        >>> loss = GatedCRFLoss(radius_mm=5, sigma_mm=6, sigma_intensity=0.1, spacing=(10, 1, 1))
        >>> loss(torch.randn(1, 3, 4, 32, 32), torch.rand(1, 1, 4, 32, 32)).shape
        torch.Size([])
    """

    def energy(self, affinity: Affinity, context: Context) -> Tensor:
        if isinstance(affinity, LocalAffinity):
            return affinity.potts_energy(context.logits)
        return super().energy(affinity, context)


class LaplacianLoss(LocalPairwiseLoss):
    """Penalise the squared difference between the predictions of neighbours that look alike.

        L = mean_i sum_j W_ij |p_i - p_j|^2 / (2 sum_d G(d))

    The symbols and arguments are those of `GatedCRFLoss`, and the two agree on hard labels. This one is
    the random walker's energy (Grady 2006). It is convex in `p` and does not freeze early mistakes, but
    it accepts a blurred prediction, so pair it with an entropy term.

    Example:
        >>> import torch
        >>> loss = LaplacianLoss(radius_mm=2, sigma_intensity=0.3)
        >>> loss(torch.randn(1, 3, 32, 32), torch.rand(1, 1, 32, 32)).shape
        torch.Size([])
    """

    def energy(self, affinity: Affinity, context: Context) -> Tensor:
        return laplacian_energy(affinity, context.probabilities)
