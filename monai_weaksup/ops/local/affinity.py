"""The bilateral affinity between each voxel and its neighbours in a small box."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.checks import check_positive, check_spacing
from monai_weaksup.ops.gradient import with_gradient
from monai_weaksup.ops.local.op import local_filter, local_potts
from monai_weaksup.ops.local.window import Window
from monai_weaksup.ops.precision import at_least_single


class LocalAffinity(Affinity):
    """Weights between voxels that are near each other and look alike.

        G(d) = exp(-|d|^2 / (2 sigma_mm^2))
        W_ij = G(x_i - x_j) exp(-|I_i - I_j|^2 / (2 sigma_intensity^2)) / sum_d G(d)

    `j` and the offset `d`, in mm, run over the box of `floor(radius_mm / spacing)` voxels per axis,
    without its centre. Pairs that leave the image or the mask do not count. So the degree `W 1` is one
    inside a uniform region, and less near an edge or a border.

    Args:
        image: The guide `I`, `(B, C, *spatial)`, with two or three spatial axes.
        spacing: Voxel size in mm per spatial axis.
        radius_mm: Half the side of the box. An axis with a larger spacing has no neighbours along it.
        sigma_mm: The distance over which weights fade.
        sigma_intensity: The contrast over which weights fade, in the image's units.
        mask: True on valid voxels, `(B, 1, *spatial)`.

    Raises:
        ValueError: If a length is not positive, the window is empty, or the shapes disagree.

    Example:
        >>> import torch
        >>> image = torch.zeros(1, 1, 3, 3)
        >>> affinity = LocalAffinity(image, spacing=(1, 1), radius_mm=1, sigma_mm=2, sigma_intensity=0.1)
        >>> round(affinity.degree()[0, 0, 1, 1].item(), 4)
        1.0
    """

    def __init__(
        self,
        image: Tensor,
        *,
        spacing: Sequence[float],
        radius_mm: float,
        sigma_mm: float,
        sigma_intensity: float,
        mask: Tensor | None = None,
    ) -> None:
        super().__init__(image, mask)
        check_positive(sigma_intensity=sigma_intensity)
        spacing = check_spacing(spacing, axes=image.ndim - 2)
        self.window = Window.from_mm(radius_mm=radius_mm, sigma_mm=sigma_mm, spacing=spacing)
        self.sigma_intensity = float(sigma_intensity)

    def __call__(self, x: Tensor) -> Tensor:
        return local_filter(*self._arguments(x, "x"))

    def potts_energy(self, logits: Tensor) -> Tensor:
        """Return `potts_energy(self, logits.softmax(1))`, in fewer passes over memory."""
        energy, gradient = local_potts(*self._arguments(logits.detach(), "logits"))
        return with_gradient(energy, logits, gradient)

    def _arguments(self, x: Tensor, name: str) -> tuple[Any, ...]:
        self.check_grid(x, name)
        # Precision follows x alone, so that a guide left in double precision does not force the plain path.
        x = at_least_single(x)
        radius, sigma = self.window.radius, self.window.sigma
        return x, self.image.to(x.dtype), self.mask, radius, sigma, self.sigma_intensity
