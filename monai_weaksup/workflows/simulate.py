"""Making weak annotations from full masks, to learn what cheaper labelling would cost in accuracy."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import yaml

from monai_weaksup.data.annotations.masks import name_classes, number_segments, read_mask
from monai_weaksup.data.dataset.descriptor_table import write_table
from monai_weaksup.data.dataset.pairing import evident_channels, find_images, pair_with_image
from monai_weaksup.data.grids import class_boxes
from monai_weaksup.data.synthetic.annotations import (
    simulate_boxes,
    simulate_descriptors,
    simulate_points,
    simulate_scribbles,
)
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, Volume, find_masks, scan_name, write_boxes, write_volume
from monai_weaksup.io.receipts import Output
from monai_weaksup.plan import BACKGROUND, MAX_LABEL_VALUE, UNLABELLED

Kind = Literal["scribbles", "points", "boxes", "descriptors"]
_TABLE = "descriptors.csv"


@dataclass(frozen=True)
class Simulation:
    """What `simulate` wrote.

    Attributes:
        annotations: One file per mask, or the one table of descriptors.
        background: The value of background strokes and points, where 0 is unlabelled. Otherwise `None`.
        dataset_file: A dataset file that is ready to train on, if images were given.
    """

    annotations: tuple[Path, ...]
    background: int | None
    dataset_file: Path | None


def simulate(
    masks: Path | str,
    *,
    out: Path | str,
    kind: Kind = "scribbles",
    seed: int = 0,
    overwrite: bool = False,
    images: Path | str | None = None,
    slice_step: int | None = None,
    axis: int | None = None,
    points: int | None = None,
    class_names: Mapping[int, str] | None = None,
) -> Simulation:
    """Write simulated scribbles, points, boxes or shape descriptors for full masks.

    What is drawn on a mask depends only on the mask, its name and the options. Every input is checked
    before anything is written.

    Args:
        masks: A full mask or a folder of them, with 0 for background.
        out: The folder to write to. Each annotation is named after its mask.
        kind: Scribbles and points are label maps, boxes are 3D Slicer ROI markups, and descriptors
            go to `descriptors.csv`.
        seed: Another seed draws other strokes and points.
        overwrite: Replace earlier simulations, unless somebody has changed them.
        images: The masks' scans. With them, `dataset.yaml` is written too.
        slice_step: Scribble on every n-th slice, by default about every 4 mm.
        axis: Scribble on slices across this array axis, by default the coarsest or else the last.
        points: Points per structure, by default 5.
        class_names: Names for the label values, instead of `class_1` and so on. Masks that name their
            segments are read by those names, whatever values they store them under.

    Raises:
        InputError: An option or a mask is invalid, a mask has no image, or an output exists.
    """
    _check_options(kind, seed, slice_step, axis, points)
    out, paths = Path(out), find_masks([Path(masks)])
    channels = evident_channels([Path(images)], paths) if images else ()
    scans = find_images([Path(images)], channels) if images else {}
    if any(out.resolve() == path.parent.resolve() for path in [*paths, *scans.values()]):
        raise InputError(
            f"{out} holds the masks or images. Simulated annotations need a folder of their own."
        )
    cases = [pair_with_image(path, scans) if scans else scan_name(path) for path in paths]
    suffix = ".mrk.json" if kind == "boxes" else ".nii.gz"
    files = [_TABLE] if kind == "descriptors" else [f"{scan_name(path)}{suffix}" for path in paths]
    outputs, dataset_file = tuple(out / file for file in files), out / "dataset.yaml"
    targets = {
        path: Output(path, "simulate").require_replaceable(overwrite)
        for path in ([*outputs, dataset_file] if images else outputs)
    }
    class_names = class_names or number_segments(paths)
    read = partial(read_mask, names=class_names)
    names = name_classes((value for path in paths for value in class_boxes(read(path).data)), class_names)
    if not names:
        raise InputError(f"There is nothing to annotate: every voxel in {masks} is 0.")

    background = None
    keys: dict[str, object] = {"annotations": "."}
    if kind == "descriptors":
        rows = {
            (case, name): simulate_descriptors(mask, value)
            for case, mask in zip(cases, map(read, paths), strict=True)
            for value, name in names.items()
        }
        with targets[out / _TABLE].writing() as staged:
            write_table(staged, rows)
        keys = {"descriptors": _TABLE}
    elif kind == "boxes":
        for path, output in zip(paths, outputs, strict=True):
            mask = read(path)
            boxes = [
                (names[value], Grid(box.shape, mask.grid.to_slicer @ box.affine))
                for value, box in simulate_boxes(mask)
            ]
            with targets[output].writing() as staged:
                write_boxes(staged, boxes)
    else:
        background = _unused_value(names)
        for path, output in zip(paths, outputs, strict=True):
            mask, rng = read(path), np.random.default_rng([seed, *os.fsencode(scan_name(path))])
            if kind == "scribbles":
                drawn = simulate_scribbles(mask, rng, slice_step=slice_step, axis=axis)
            else:
                drawn = simulate_points(mask, rng, points=points)
            drawn[drawn == 0] = background
            drawn[drawn == UNLABELLED] = 0
            with targets[output].writing() as staged:
                write_volume(staged, Volume(drawn, mask.affine), like=path)
        names, keys["unlabelled"] = {background: BACKGROUND, **names}, 0
    if channels:
        keys["channels"] = list(channels)
    if images:
        keys["classes"] = {name: value for value, name in names.items()}
        comment = f"Simulated {kind}, drawn from full masks with seed {seed}."
        _write_dataset_file(targets[dataset_file], Path(images), keys, comment)
    return Simulation(outputs, background, dataset_file if images else None)


def _check_options(
    kind: str, seed: int, slice_step: int | None, axis: int | None, points: int | None
) -> None:
    if kind not in get_args(Kind):
        raise InputError(f"The kind must be one of {', '.join(get_args(Kind))}, but is '{kind}'.")
    for name, value, least in [("seed", seed, 0), ("slice step", slice_step, 1), ("points", points, 1)]:
        if value is not None and value < least:
            raise InputError(f"The {name} must be at least {least}, not {value}.")
    if axis not in {None, 0, 1, 2}:
        raise InputError(f"The axis must be 0, 1 or 2, not {axis}.")
    if kind != "scribbles" and (slice_step is not None or axis is not None):
        option = "axis" if slice_step is None else "slice step"
        raise InputError(f"The option '{option}' is for scribbles, not for {kind}.")
    if kind != "points" and points is not None:
        raise InputError(f"The option 'points' is for points, not for {kind}.")


def _unused_value(values: Collection[int]) -> int:
    """Prefer a value above all classes, since a gap may be a class that these masks happen to lack."""
    if max(values) < MAX_LABEL_VALUE:
        return max(values) + 1
    return min(set(range(1, MAX_LABEL_VALUE)).difference(values))


def _write_dataset_file(output: Output, images: Path, keys: Mapping[str, object], comment: str) -> None:
    images, folder = images.resolve(), output.path.parent.resolve()
    if images.drive == folder.drive:
        images = Path(os.path.relpath(images, folder))
    text = yaml.safe_dump({"images": images.as_posix(), **keys}, sort_keys=False, allow_unicode=True)
    with output.writing() as temporary:
        temporary.write_text(f"# {comment}\n{text}", encoding="utf-8")
