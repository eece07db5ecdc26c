"""The local filter for CPUs: cuts the volume into tiles, and hands each to the kernel in `sweep.py`."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from monai_weaksup.ops.jit import run_tasks
from monai_weaksup.ops.local.planes import Floats, Tile, lay_out
from monai_weaksup.ops.local.simd import LANES
from monai_weaksup.ops.local.sweep import sweep_tile
from monai_weaksup.ops.local.window import Window

_BUFFER_FLOATS = 2**18  # About the second-level cache.
_THINNEST = 16  # Pairs across a tile's border are computed twice, so a thin tile wastes work.


def filter_cpu(
    x: Tensor, image: Tensor, mask: Tensor | None, window: Window, sigma_intensity: float
) -> Tensor:
    """Return `W x` in single precision. The arguments are those of `local_filter`, in 3D."""
    return _run(x, image, mask, window, sigma_intensity, potts=False)[1]


def potts_cpu(
    logits: Tensor, image: Tensor, mask: Tensor | None, window: Window, sigma_intensity: float
) -> tuple[Tensor, Tensor]:
    """Return the Potts energy and its gradient. The arguments are those of `local_potts`, in 3D."""
    energies, gradient = _run(logits, image, mask, window, sigma_intensity, potts=True)
    return energies.sum(), gradient


def _run(
    x: Tensor, image: Tensor, mask: Tensor | None, window: Window, sigma_intensity: float, *, potts: bool
) -> tuple[Tensor, Tensor]:
    """Return the energy of each row and its gradient, or else unused numbers and `W x`."""
    batch, classes, *shape = x.shape
    depth, height, width = shape
    if mask is None:
        mask = torch.ones_like(x[:, :1], dtype=torch.bool)
    if axes := _axes_to_swap(depth, height, width):
        swapped = [2 + axis for axis in axes]
        x, image, mask = (tensor.transpose(*swapped) for tensor in (x, image, mask))
        energies, out = _run(x, image, mask, window.transpose(*axes), sigma_intensity, potts=potts)
        return energies, out.transpose(*swapped).contiguous()

    energies, out = x.new_empty((batch, depth, height)), x.new_empty(x.shape)
    arrays = [tensor.detach().contiguous().numpy() for tensor in (out, energies, x, image, mask[:, 0])]
    reach_z, reach_y, reach_x = window.reach(shape)
    log2_weights = _log2_weights(window, tuple(shape))
    gain = np.float32(math.sqrt(math.log2(math.e) / 2) / sigma_intensity)
    layout = lay_out(channels=image.shape[1], classes=classes, width=width, reach=reach_x)
    floats_per_row = min(2 * reach_z + 1, depth) * layout.size

    def sweep(task: tuple[int, Tile]) -> None:
        item, tile = task
        z0, z1, y0, y1 = tile.z0 - reach_z, tile.z1 + reach_z, tile.y0 - reach_y, tile.y1 + reach_y
        halo = Tile(max(z0, 0), min(z1, depth), max(y0, 0), min(y1, height))
        buffer = x.new_zeros((halo.y1 - halo.y0) * floats_per_row).numpy()  # Torch aligns it to cache lines.
        result, energy, values, guide, valid = (array[item] for array in arrays)
        sweep_tile(
            result, energy, values, guide, valid, buffer, layout, tile, halo, log2_weights, gain, potts
        )

    run_tasks(sweep, _tiles(batch, depth, height, rows=_BUFFER_FLOATS // floats_per_row))
    return energies, out


def _axes_to_swap(depth: int, height: int, width: int) -> tuple[int, int] | None:
    """Return two spatial axes that the kernel would rather have the other way round."""
    if width < min(LANES, max(depth, height)):  # Vectors lie along rows, and short rows would not fill them.
        return (0 if depth > height else 1), 2
    if depth == 1 < height:  # As planes of one row, an image needs only a small buffer.
        return 0, 1
    return None


def _tiles(batch: int, depth: int, height: int, rows: int) -> Iterator[tuple[int, Tile]]:
    """Cut the batch into tiles of about `rows` rows, and further until each of several threads has two."""
    bands = math.ceil(height / max(rows, _THINNEST))
    threads = torch.get_num_threads()
    cuts = 1 if threads == 1 else math.ceil(2 * threads / (batch * bands))
    slabs = min(cuts, math.ceil(depth / _THINNEST))
    bands = min(bands * math.ceil(cuts / slabs), math.ceil(height / _THINNEST))
    for item, along_z, along_y in itertools.product(
        range(batch), _split(depth, slabs), _split(height, bands)
    ):
        yield item, Tile(*along_z, *along_y)


def _split(size: int, parts: int) -> list[tuple[int, int]]:
    """Cut `range(size)` into nearly equal parts."""
    return list(itertools.pairwise(size * part // parts for part in range(parts + 1)))


@lru_cache(maxsize=32)
def _log2_weights(window: Window, shape: tuple[int, ...]) -> Floats:
    """Return `log2(G(d) / sum_d G(d))` by `dx` from 0 up, and by `dz` and `dy` from their lowest."""
    z, y, x = (
        (np.arange(-reach, reach + 1) / sigma) ** 2
        for reach, sigma in zip(window.reach(shape), window.sigma, strict=True)
    )
    distances = x[len(x) // 2 :, None, None] + z[:, None] + y
    return ((-0.5 * distances - math.log(window.total())) / math.log(2)).astype(np.float32)
