"""A trained bundle, loaded and ready to segment."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
from monai.bundle import ConfigParser
from monai.transforms import Compose

from monai_weaksup.bundle.files import check_format, load_weights
from monai_weaksup.errors import InputError
from monai_weaksup.inference import SaveImageVolumed
from monai_weaksup.ops.devices import choose_device, keep_freed_memory


class Model:
    """Runs the parts of a bundle's own inference config, so it predicts what the bundle CLI predicts.

    Args:
        root: The bundle's folder. Its configs are code, as in any MONAI bundle, so it must be trusted.
        device: Where the network runs. None prefers a GPU.
        probabilities: Whether predictions include them.

    Attributes:
        plan: The bundle's plan.

    Raises:
        InputError: `root` is not a trained bundle of a known format.
    """

    def __init__(
        self, root: Path | str, *, device: str | torch.device | None = None, probabilities: bool = False
    ) -> None:
        root = Path(root).resolve()
        check_format(root)
        self.device = choose_device(device)
        path, config = root / "configs" / "inference.json", ConfigParser()
        try:
            config.read_config(path)
            config.update({"bundle_root": root, "device": self.device, "probabilities": probabilities})
            ids = ("plan", "preprocessing", "inferer", "postprocessing", "network")
            self.plan, self._before, self._inferer, self._after, network = map(config.get_parsed_content, ids)
        except (OSError, ValueError, LookupError, RuntimeError) as error:
            raise InputError(f"{path} is missing or damaged.") from error
        self._network = load_weights(network, root).eval()
        keep_freed_memory()

    @torch.inference_mode()
    def predict(self, scan: Path) -> dict[str, Any]:
        """Return `pred`, and `probabilities` if they were asked for, on the grid of the file `scan`.

        Raises:
            InputError: The scan is unreadable or does not suit the model.
        """
        data = _apply(self._before, {"image": scan})
        data["pred"] = self._inferer(data["image"][None].to(self.device), self._network)[0]
        return _apply(self._after, data)


def _apply(transforms: Compose, data: dict[str, Any]) -> dict[str, Any]:
    """Run all but the writer, one by one, since `Compose` would bury an `InputError` in its own."""
    for transform in transforms.transforms:
        if not isinstance(transform, SaveImageVolumed):
            data = transform(data)
    return data
