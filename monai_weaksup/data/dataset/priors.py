"""What users know about a class without annotating it: the `priors` of a dataset file."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from monai_weaksup.data.dataset.strict_model import StrictModel


def _require_pair(bounds: Any) -> Any:
    if not isinstance(bounds, list | tuple) or len(bounds) != 2:
        raise ValueError(f"expected two numbers, as in [1.5, 2.5], but got {bounds!r}")
    return bounds


def _require_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1] or bounds[1] == 0:
        raise ValueError(f"expected [smallest, largest] with largest above 0, but got {list(bounds)}")
    return bounds


_Size = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_Share = Annotated[float, Field(ge=0, le=1)]
_Range = Annotated[tuple[_Size, _Size], BeforeValidator(_require_pair), AfterValidator(_require_range)]
_Shares = Annotated[tuple[_Share, _Share], BeforeValidator(_require_pair), AfterValidator(_require_range)]


class Prior(StrictModel):
    """The ranges that a class keeps to in every scan that has it.

    Attributes:
        volume_ml: Its volume. A range that starts at 0 allows it to be absent.
        surface_mm2: Its surface area.
        spread_major_mm: The standard deviation of its voxels' positions along its longest principal axis.
        spread_middle_mm: The same along the second.
        spread_minor_mm: The same along the shortest.
        volume_ratio: Its volume over that of other classes, by their names.
        box_fill: The share of each of its boxes that it fills.
    """

    volume_ml: _Range | None = None
    surface_mm2: _Range | None = None
    spread_major_mm: _Range | None = None
    spread_middle_mm: _Range | None = None
    spread_minor_mm: _Range | None = None
    volume_ratio: dict[str, _Range] = Field(default_factory=dict)
    box_fill: _Shares | None = None
