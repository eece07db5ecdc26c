"""Scans that have one file per channel, told apart by how their names end."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from monai_weaksup.errors import InputError
from monai_weaksup.io.alignment import align, voxel_transform
from monai_weaksup.io.formats import scan_name
from monai_weaksup.io.volume import Volume

# What precedes a channel's number must have a number of its own. `case_0000` and `case_0001` are two cases.
_FIRST_NUMBERED = re.compile(r".*\d.*_0000")
_MOST_NUMBERED = 16


def numbered_channels(count: int) -> tuple[str, ...]:
    """Return the endings that nnU-Net gives to the files of one scan.

    Example:
        >>> numbered_channels(2)
        ('_0000', '_0001')
    """
    return tuple(f"_{index:04}" for index in range(count))


def channel_paths(first: Path, channels: Sequence[str] | None = None) -> list[Path]:
    """Return the path of every channel, given the first one's.

    Args:
        first: The first channel.
        channels: The ending of each channel's name. None takes nnU-Net's numbers, as far as they are there.

    Raises:
        InputError: `first` does not have the first ending, or another channel is missing.
    """
    name = scan_name(first)
    if channels is None:
        endings = numbered_channels(_MOST_NUMBERED + 1) if _FIRST_NUMBERED.fullmatch(name) else ()
        numbered = (_renamed(first, endings[0], ending) for ending in endings)
        paths = list(itertools.takewhile(Path.exists, numbered))
        return paths if 0 < len(paths) <= _MOST_NUMBERED else [first]
    if len(channels) < 2:
        return [first]
    if not name.endswith(channels[0]):
        raise InputError(f"{first} is no first channel: its name does not end in '{channels[0]}'.")
    paths = [_renamed(first, channels[0], ending) for ending in channels]
    if missing := [path for path in paths if not path.exists()]:
        raise InputError(
            f"{missing[0]} does not exist, but each scan has the channels {', '.join(channels)}."
        )
    return paths


def first_channels(
    scans: Sequence[Path], channels: Sequence[str] | None, reject: Callable[[Path, InputError], None]
) -> list[Path]:
    """Drop the files that are a later channel of another one.

    `reject` is told of each file that has none of the endings, and of each scan that lacks a channel.
    """
    if channels is None:
        later = {path for scan in scans for path in channel_paths(scan)[1:]}
        return [scan for scan in scans if scan not in later]
    if len(channels) < 2:
        return list(scans)
    firsts = []
    for scan in scans:
        ending = max(filter(scan_name(scan).endswith, channels), key=len, default=None)
        first = scan if ending is None else _renamed(scan, ending, channels[0])
        try:
            if ending is None:
                raise InputError(f"{scan} is no channel: its name ends in none of {', '.join(channels)}.")
            firsts.append(channel_paths(first, channels)[0])
        except InputError as error:
            reject(first, error)
    return list(dict.fromkeys(firsts))


def stack_channels(paths: Sequence[Path], volumes: Sequence[Volume]) -> Volume:
    """Join images on the first one's grid. Where another does not reach, it has its lowest value.

    Raises:
        InputError: One of them lies elsewhere than the first.
    """
    if len(volumes) == 1:
        return volumes[0]
    from scipy import ndimage

    grid = volumes[0].grid
    channels = list(volumes[0].data)
    for path, stored in zip(paths[1:], volumes[1:], strict=True):
        volume = align(path, stored, paths[0], grid)
        transform = voxel_transform(grid, volume.grid)
        if np.allclose(transform, np.rint(transform), rtol=0, atol=1e-4):
            transform = np.rint(transform)  # The rounding in a header is no reason to interpolate.
        if volume.grid.shape == grid.shape and np.array_equal(transform, np.eye(4)):
            channels.extend(volume.data)
            continue
        resample = partial(ndimage.affine_transform, matrix=transform, output_shape=grid.shape)
        inside = resample(np.ones(volume.grid.shape, bool), order=0, mode="grid-constant")
        for values in volume.data:
            channels.append(np.where(inside, resample(values, order=1, mode="nearest"), values.min()))
    return Volume(np.stack(channels), grid.affine, grid.shown_at)


def _renamed(path: Path, ending: str, other: str) -> Path:
    name = scan_name(path)
    return path.with_name(name.removesuffix(ending) + other + path.name.removeprefix(name))
