"""The neighbourhood of the local filter, and its spatial weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from monai_weaksup.ops.checks import check_positive, check_spacing

_ROUNDING = 1e-4  # Headers store spacing in single precision: 5 mm over 1.0000001 mm is still 5 voxels.


@dataclass(frozen=True)
class Window:
    """A box of offsets `d` without its centre, weighted by a Gaussian `G(d)`.

    Attributes:
        radius: Half the box's side per axis, in voxels.
        sigma: The Gaussian's standard deviation per axis, in voxels.
    """

    radius: tuple[int, ...]
    sigma: tuple[float, ...]

    @classmethod
    def from_mm(cls, *, radius_mm: float, sigma_mm: float, spacing: Sequence[float]) -> Window:
        """Return the box of `floor(radius_mm / spacing)` voxels per axis.

        Raises:
            ValueError: If a length is not positive, or the window holds no neighbour with any weight.
        """
        check_positive(radius_mm=radius_mm, sigma_mm=sigma_mm)
        spacing = check_spacing(spacing)
        window = cls(
            radius=tuple(math.floor(radius_mm / size + _ROUNDING) for size in spacing),
            sigma=tuple(sigma_mm / size for size in spacing),
        )
        if not any(window.radius):
            raise ValueError(
                f"The window is empty: `radius_mm` must be at least {min(spacing)} at spacing {spacing}, "
                f"got {radius_mm}."
            )
        if window.total() == 0:
            raise ValueError(f"`sigma_mm` of {sigma_mm} gives no neighbour any weight at spacing {spacing}.")
        return window

    def total(self) -> float:
        """Return `sum_d G(d)` over the whole box, however small the image is."""
        total = 0.0
        for radius, sigma in zip(self.radius, self.sigma, strict=True):
            # G is separable. Leaving the centre out from the start keeps a tiny sum from cancelling.
            sides = 2 * sum(math.exp(-0.5 * (step / sigma) ** 2) for step in range(1, radius + 1))
            total += sides * (1 + total)
        return total

    def reach(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Return the radius cut down to the offsets that fit in an image of this spatial shape."""
        return tuple(min(radius, size - 1) for radius, size in zip(self.radius, shape, strict=True))

    def transpose(self, first: int, second: int) -> Window:
        """Return the window for an image with two spatial axes swapped."""
        radius, sigma = list(self.radius), list(self.sigma)
        radius[first], radius[second] = radius[second], radius[first]
        sigma[first], sigma[second] = sigma[second], sigma[first]
        return Window(tuple(radius), tuple(sigma))

    def neighbours(self, shape: Sequence[int]) -> Iterator[tuple[tuple[int, ...], float]]:
        """Yield each offset `d` that fits in an image of this spatial shape, and `log(G(d) / sum_d G(d))`."""
        log_total = math.log(self.total())
        for offset in itertools.product(*(range(-reach, reach + 1) for reach in self.reach(shape))):
            if any(offset):
                distance = sum((step / sigma) ** 2 for step, sigma in zip(offset, self.sigma, strict=True))
                yield offset, -0.5 * distance - log_total
