"""A trained bundle, loaded and ready to segment."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from monai.data import MetaTensor

from monai_weaksup.bundle.files import load_weights
from monai_weaksup.bundle.foreign import inference_config, is_foreign, read_foreign_parts
from monai_weaksup.bundle.parts import Step, read_parts
from monai_weaksup.errors import InputError
from monai_weaksup.inference.flags import flag_prediction
from monai_weaksup.inference.transforms import as_volume
from monai_weaksup.memory import is_out_of_memory
from monai_weaksup.ops.devices import choose_device


class Model:
    """Runs the parts of a bundle's own inference config, so it predicts what the bundle CLI predicts.

    Args:
        root: The folder of one of our bundles, or of any other MONAI segmentation bundle. Its configs are
            code, so it must be trusted.
        device: Where the network runs. None prefers a GPU.
        probabilities: Whether predictions include them.
        method: How to adapt to each scan: see `AdaptiveInferer`. None leaves that to the bundle's config.
        volume_priors: The smallest and largest volume in mL of classes, by name, in place of the bundle's.

    Attributes:
        root: The bundle's folder.
        plan: The bundle's plan. For someone else's bundle it gives only the classes, channels and priors.
        network: The network, with its weights.
        inferer: Runs it.

    Raises:
        InputError: `root` is not a trained bundle of a known format, or the method or a prior is not valid.
    """

    def __init__(
        self,
        root: Path | str,
        *,
        device: str | torch.device | None = None,
        probabilities: bool = False,
        method: str | None = None,
        volume_priors: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.root, self.device = Path(root).resolve(), choose_device(device)
        read = read_foreign_parts if is_foreign(self.root) else read_parts
        parts = self._parts = read(self.root, self.device, probabilities)
        priors = {**parts.plan.volume_priors, **parts.inferer.volume_priors, **(volume_priors or {})}
        self.plan = replace(parts.plan, volume_priors=priors)
        self.inferer = replace(
            parts.inferer,
            method=parts.inferer.method if method is None else method,
            class_names=self.plan.classes.names,
            volume_priors=priors,
        )
        self.network = load_weights(parts.network, self.root).eval()

    def prepare(self, scan: Path) -> dict[str, Any]:
        """Return the network's input for the file `scan`, `(C, X, Y, Z)`, under `image`.

        Raises:
            InputError: The scan is unreadable or does not suit the model.
        """
        return self._apply(self._parts.before, {"image": scan}, scan)

    @torch.inference_mode()
    def predict(self, scan: Path) -> dict[str, Any]:
        """Return `pred`, and `probabilities` if they were asked for, on the grid of the file `scan`.

        `flags` lists a sentence for each reason to doubt the result.
        With a method there is also `adaptation`, the `Adaptation` that says what was done and why.

        Raises:
            InputError: The scan is unreadable or does not suit the model.
        """
        data = self.prepare(scan)
        logits = self.inferer(data["image"][None].to(self.device), self.network)
        data["pred"] = MetaTensor(logits.as_subclass(torch.Tensor)[0]).copy_meta_from(data["image"])
        data = self._apply(self._parts.after, data, scan)
        data["flags"] = flag_prediction(as_volume(data["image"]), as_volume(data["pred"][0]), self.plan)
        return data | {"adaptation": self.inferer.records[0]} if self.inferer.records else data

    def _apply(self, steps: Sequence[Step], data: dict[str, Any], scan: Path) -> dict[str, Any]:
        try:
            for step in steps:
                data = step(data)
        except Exception as error:  # Someone else's transforms may raise anything.
            if isinstance(error, InputError) or is_out_of_memory(error) or not is_foreign(self.root):
                raise
            config = inference_config(self.root)
            raise InputError(f"A transform in {config} failed on {scan}: {error!r}.") from error
        return data
