"""The numbers that describe a predicted class, and that a constraint can bound."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from monai_weaksup.losses.context import Context
from monai_weaksup.ops.surface import surface_area


@dataclass(frozen=True)
class Descriptor:
    """A differentiable measurement of every class.

    Attributes:
        measure: Returns `(B, K, n)`, for `n` numbers per class.
        unit: For numbers that may be negative, returns the difference that counts as an error of 100%.
            Without it the numbers are sizes, and are compared by their ratio to the bound.
        accumulates: Whether a part of the class never measures more than the whole, so that an upper
            bound also holds on a patch.
        relates: Whether the `n` numbers compare the class with each of the `K` classes.
    """

    measure: Callable[[Context], Tensor]
    unit: Callable[[Context], Tensor | float] | None = None
    accumulates: bool = False
    relates: bool = False


def _volume_ml(context: Context) -> Tensor:
    return context.moments.volume[..., None] / 1000


def _surface_mm2(context: Context) -> Tensor:
    areas = surface_area(
        context.probabilities, spacing=context.spacing, affine=context.affine, mask=context.mask
    )
    return areas[..., None]


def _ratio(context: Context) -> Tensor:
    volume = context.moments.volume.clamp(min=1e-6)
    return volume[:, :, None] / volume[:, None, :]


DESCRIPTORS = {
    "volume": Descriptor(_volume_ml, accumulates=True),
    "surface": Descriptor(_surface_mm2, accumulates=True),
    "centroid": Descriptor(lambda c: c.moments.centroid, unit=lambda c: c.moments.spread.detach()),
    "spread": Descriptor(lambda c: c.moments.spread),
    "correlation": Descriptor(lambda c: c.moments.correlation, unit=lambda _: 1.0),
    "axes": Descriptor(lambda c: c.moments.principal_spread),
    "ratio": Descriptor(_ratio, relates=True),
}
"""The built-in descriptors. Volumes are in mL and lengths in mm. `docs/losses.md` lists their components."""
