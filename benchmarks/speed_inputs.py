"""The synthetic data sets of `speed.py`."""

from __future__ import annotations

import itertools
import math
from pathlib import Path
from typing import NamedTuple


class Inputs(NamedTuple):
    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    classes: int
    cases: int
    channels: int = 1
    is_ct: bool = False

    def __str__(self) -> str:
        size, spacing = ("x".join(map(str, sizes)) for sizes in (self.shape, self.spacing))
        return f"{self.cases} of {size} at {spacing} mm, {self.classes} classes, {self.channels} channel(s)"


def write_inputs(inputs: Inputs, folder: Path) -> None:
    """Write noisy scans of ellipsoids to `images`, their masks to `labels`, and shifted masks to `moved`."""
    import numpy as np  # The process that measures others must itself stay small.

    from monai_weaksup.io import Volume, write_volume

    affine, rng = np.diag([*inputs.spacing, 1]), np.random.default_rng(0)
    cells = math.ceil((inputs.classes - 1) ** (1 / 3))
    centres = list(itertools.product((np.arange(cells) + 0.5) / cells * 1.2 - 0.6, repeat=3))
    axes = np.meshgrid(
        *(np.linspace(-1, 1, size, dtype="f4") for size in inputs.shape), indexing="ij", sparse=True
    )
    levels = [rng.permutation(np.linspace(100, 500, inputs.classes)) for _ in range(inputs.channels)]
    for case in range(inputs.cases):
        labels = np.zeros(inputs.shape, np.uint8, order="F")
        for value, centre in zip(range(1, inputs.classes), centres, strict=False):
            radii = rng.uniform(0.4, 0.55, 3) / cells
            x, y, z = (
                ((axis - float(c)) / float(r)) ** 2 for axis, c, r in zip(axes, centre, radii, strict=True)
            )
            labels[x + y + z < 1] = value
        image = np.int16(levels)[:, labels] + rng.integers(-40, 40, (len(levels), *inputs.shape), np.int16)
        image[:, (axes[0] ** 2 + axes[1] ** 2)[..., 0] > 0.95] = -1000 if inputs.is_ct else 0
        write_volume(folder / "images" / f"case{case}.nii.gz", Volume(image, affine))
        write_volume(folder / "labels" / f"case{case}.nii.gz", Volume(labels, affine))
        write_volume(folder / "moved" / f"case{case}.nii.gz", Volume(np.roll(labels, 2, axis=0), affine))
