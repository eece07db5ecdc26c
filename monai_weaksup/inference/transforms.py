"""The dictionary transforms between a scan's file and its label map.

MONAI Deploy brings its own reader and writer, and removes the transforms whose names contain `LoadImage` or
`SaveImage`. So reading and writing are steps of their own, named to match. It passes dictionaries only to
a `MapTransform`.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.data import IterableDataset, MetaTensor
from monai.transforms import Compose, MapTransform

from monai_weaksup.data.preprocessing.layout import Layout
from monai_weaksup.data.preprocessing.prepare import prepare_image
from monai_weaksup.errors import InputError
from monai_weaksup.inference.islands import drop_islands
from monai_weaksup.inference.suitability import require_suitable
from monai_weaksup.io import Grid, Volume, read_image
from monai_weaksup.plan import Plan

FILE_KEY = "filename_or_obj"


class LoadImageVolumed(MapTransform):
    """Replace the path under `image` with the scan, `(C, X, Y, Z)`, read exactly as training reads it.

    Args:
        channels: How the names of a scan's files end, if it has one per channel. The path is the first.
            None recognises nnU-Net's `_0000`, `_0001` and so on.
    """

    def __init__(self, channels: Sequence[str] | None = None) -> None:
        super().__init__("image")
        self.channels = channels

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        scan = read_image(Path(data["image"]), channels=self.channels)
        meta = {FILE_KEY: str(data["image"])}
        return {**data, "image": MetaTensor(scan.data, affine=torch.from_numpy(scan.affine), meta=meta)}


class PrepareImaged(MapTransform):
    """Reorient, resample and normalise `image`, a `MetaTensor` with or without a channel axis.

    The scan's own grid is kept in the result's metadata, for `RestoreLabelsd`. A scan that cannot suit the
    plan raises `InputError`.
    """

    def __init__(self, plan: Plan) -> None:
        super().__init__("image")
        self.plan = plan

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image = data["image"]
        scan = Volume(image.as_tensor().float().reshape(-1, *image.shape[-3:]).numpy(), image.affine.numpy())
        name = image.meta.get(FILE_KEY, "The scan")
        require_suitable(scan, self.plan, name)
        prepared, layout = prepare_image(scan, self.plan, name)
        meta = {FILE_KEY: name, "scan_shape": np.array(scan.grid.shape), "scan_affine": scan.affine}
        return {**data, "image": MetaTensor(prepared, affine=torch.from_numpy(layout.grid.affine), meta=meta)}


class RestoreLabelsd(MapTransform):
    """Turn the logits under `pred` into a label map `(1, X, Y, Z)` of class values on the scan's own grid.

    Probabilities are resampled and the most likely class is taken a slab at a time. Logits in half
    precision, as those of a large volume are, are overwritten on the way, to spare a copy.

    Args:
        plan: The plan that prepared `image`.
        probabilities: Also return them, `(K, X, Y, Z)`, under `probabilities`.
    """

    def __init__(self, plan: Plan, probabilities: bool = False) -> None:
        super().__init__("pred")
        self.plan, self.probabilities = plan, probabilities

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        meta = data["image"].meta
        scan = Grid(tuple(meta["scan_shape"].tolist()), np.asarray(meta["scan_affine"], float))
        layout, classes = Layout.of(scan, self.plan), self.plan.classes
        logits = data["pred"].as_subclass(torch.Tensor).cpu()
        if logits.dtype != torch.float16:
            logits = logits.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        drop_islands(logits, self.plan.measured.single_structures, layout.grid)
        for plane in logits.unbind(1):
            plane.copy_(classes.activate(plane, axis=0))

        # Filled in place, since small results kept between large temporaries fragment the heap by gigabytes.
        shape = [scan.shape[axis] for axis in layout.order]
        outputs = {"pred": torch.from_numpy(np.empty((1, *shape), classes.dtype))}
        if self.probabilities:
            outputs["probabilities"] = torch.empty(len(logits), *shape)
        end = 0
        for slab in layout.restore_slabs(logits):
            start, end = end, end + slab.shape[1]
            channels = classes.most_likely(slab, axis=0).numpy()
            outputs["pred"][0, start:end] = torch.from_numpy(classes.decode(channels))
            if self.probabilities:
                outputs["probabilities"][:, start:end] = slab
        affine = torch.from_numpy(scan.affine)
        restored = {key: layout.restore_axes(value) for key, value in outputs.items()}
        return {**data, **{key: MetaTensor(value, affine=affine) for key, value in restored.items()}}


class UsableScans(IterableDataset):
    """A bundle's `dataset`, in which a refused scan does not stop the others. The error comes after the last.

    Args:
        data: A dictionary for each scan, with its path under `image`.
        preprocessing: The transforms that read and prepare it.
    """

    def __init__(self, data: Sequence[Mapping[str, Any]], preprocessing: Compose) -> None:
        super().__init__(data)
        self.preprocessing = preprocessing

    def __iter__(self) -> Iterator[Mapping[str, Any]]:
        refusals = []
        for item in super().__iter__():
            try:
                for step in self.preprocessing.transforms:  # `Compose` would bury the error in its own.
                    item = step(item)
            except InputError as error:
                refusals.append(str(error))
            else:
                yield item
        if refusals:
            raise InputError("\n".join(refusals))


def as_volume(tensor: MetaTensor) -> Volume:
    """Return a tensor's values with its affine, without a copy if it is on the CPU."""
    return Volume(tensor.numpy(), tensor.affine.numpy())
