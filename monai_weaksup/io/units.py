"""The units of length that files declare."""

from __future__ import annotations

_MM_PER_UNIT = {"nm": 1e-6, "um": 1e-3, "mm": 1.0, "cm": 10.0, "m": 1000.0}
_SPELLINGS = {
    "nm": ("nanometer", "nanometre"),
    "um": ("micrometer", "micrometre", "micron", "\N{MICRO SIGN}m", "\N{GREEK SMALL LETTER MU}m"),
    "mm": ("millimeter", "millimetre", "?", "???", "unknown", "none", "pixel", "voxel", "px"),
    "cm": ("centimeter", "centimetre"),
    "m": ("meter", "metre"),
}


def mm_per_unit(unit: str) -> float:
    """Return a unit's length in mm. One that is stated to be unknown counts as mm.

    Raises:
        ValueError: It is no unit of length that is known here.

    Example:
        >>> mm_per_unit("Microns")
        0.001
    """
    name = unit.strip().lower()
    for symbol, spellings in _SPELLINGS.items():
        if name == symbol or name.removesuffix("s") in spellings:
            return _MM_PER_UNIT[symbol]
    raise ValueError(f"its unit of length is '{unit}', not one of {', '.join(_MM_PER_UNIT)}")
