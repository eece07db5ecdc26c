"""The `priors` of a dataset file, and the bounds that they and the table of descriptors give each case."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from monai_weaksup.data.cases import Bound, Case, ball_radius_mm, range_of
from monai_weaksup.data.dataset.descriptor_table import COLUMNS, read_table
from monai_weaksup.data.dataset.parsing import StrictModel
from monai_weaksup.errors import InputError, suggest
from monai_weaksup.plan import LabelSpace

_NAMES = {place: column for column, place in COLUMNS.items()}
_ROUNDING = 0.9  # Voxels are no ideal solid, so geometric limits get this much slack.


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


def with_bounds(
    cases: Sequence[Case],
    classes: LabelSpace,
    priors: Mapping[str, Prior],
    table: Path | None,
    ignored: Sequence[Case] = (),
) -> tuple[Case, ...]:
    """Give each case the bounds of the population, narrowed by its own rows of the table.

    The table may also have rows for the `ignored` cases.

    Raises:
        InputError: The table is wrong, a prior names no class, or some bounds contradict each other.
    """
    common = _combine(_of_population(priors, classes), classes, "priors")
    own = read_table(table, (case.name for case in (*cases, *ignored)), classes) if table else {}
    return tuple(
        replace(case, bounds=_combine([*common, *own[case.name]], classes, case.name), is_described=True)
        if case.name in own
        else replace(case, bounds=common)
        for case in cases
    )


def _of_population(priors: Mapping[str, Prior], classes: LabelSpace) -> Iterator[Bound]:
    def channel_of(name: str) -> int:
        if name not in classes.names[1:]:
            raise InputError(
                f"priors: '{name}' is not a foreground class. {suggest(name, classes.names[1:])}"
            )
        return classes.names.index(name)

    for name, prior in priors.items():
        channel = channel_of(name)
        for key, (descriptor, component) in (COLUMNS | {"box_fill": ("box_fill", 0)}).items():
            if limits := getattr(prior, key, None):
                yield Bound(descriptor, channel, component, *limits)
        for other, limits in prior.volume_ratio.items():
            yield Bound("ratio", channel, channel_of(other), *limits)


def _combine(bounds: Iterable[Bound], classes: LabelSpace, owner: str) -> tuple[Bound, ...]:
    """Intersect the ranges of each number. A class that is absent keeps no other bound."""
    bounds = list(bounds)
    absent = {bound.channel for bound in bounds if bound.descriptor == "volume" and bound.high == 0}
    bounds = [b for b in bounds if absent.isdisjoint(b.channels)]
    combined = [Bound("volume", channel, 0, 0, 0) for channel in sorted(absent)]
    combined += [Bound(*place, *range_of(bounds, *place)) for place in sorted({b[:3] for b in bounds})]
    for bound in combined:
        if cause := _contradiction(bound, combined, classes):
            raise InputError(
                f"{owner}: the bounds of '{classes.names[bound.channel]}' are impossible: {cause}."
            )
    return tuple(combined)


def _contradiction(bound: Bound, others: Sequence[Bound], classes: LabelSpace) -> str | None:
    """Say why no shape could satisfy `bound` together with the others."""
    descriptor, channel, component, low, high = bound
    name = _NAMES.get((descriptor, component), descriptor)
    if low > high:
        return f"{name} must be at least {low:g} and at most {high:g}"
    least_ml, most_ml = range_of(others, "volume", channel)
    least_ml = max(least_ml, 0)
    radius_mm = ball_radius_mm(least_ml)  # No shape is more compact than a ball.
    compact = {("surface", 0): 4 * math.pi * radius_mm**2, ("axes", 0): radius_mm / math.sqrt(5)}
    if high < _ROUNDING * compact.get((descriptor, component), -math.inf):
        return f"even a ball of {least_ml:g} mL has a {name} above {high:g}"
    widest = max(range_of(others, "spread", channel, axis)[1] for axis in range(3))
    if descriptor == "spread" and widest < radius_mm / math.sqrt(5) / 2:  # Tools differ on thin shapes.
        return f"spreads of at most {widest:g} mm cannot hold {least_ml:g} mL"
    if descriptor == "axes" and any(range_of(others, "axes", channel, k)[1] < low for k in range(component)):
        return f"{name} would exceed the spread along a longer axis"
    if descriptor == "ratio":
        other_least, other_most = range_of(others, "volume", component)
        if component == channel:
            return "its volume_ratio names the class itself"
        if most_ml < low * max(other_least, 0) or least_ml > high * other_most:
            return (
                f"no volumes in range have a ratio from {low:g} to {high:g} to '{classes.names[component]}'"
            )
        inverse_low, inverse_high = range_of(others, "ratio", component, channel)
        if high * inverse_high < 1 or low * max(inverse_low, 0) > 1:
            return f"its volume_ratio contradicts that of '{classes.names[component]}'"
    return None
