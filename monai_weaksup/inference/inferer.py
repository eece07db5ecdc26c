"""Running a network over a volume of any size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer, sliding_window_inference
from torch import Tensor

from monai_weaksup.ops.devices import autocast, channels_last
from monai_weaksup.plan import Plan

_OVERLAP = 0.2
_MOST_EXACT_LOGITS = 2**28  # 1 GB in single precision.
_LEAN_WINDOW_DIVISOR = 4


class VolumeInferer(Inferer):
    """Return a fully convolutional network's logits, in as few sliding windows as memory allows.

    Overlap is wasted work, so a volume that fits is passed whole, padded as the network needs. Where the
    logits would exceed 1 GB, they are gathered in half precision and from smaller windows. A network whose
    output depends on the size of its input gets windows of its training patch.

    Args:
        plan: Gives the sizes that the network accepts.
        window_features: The most values in the largest layer's output per window, which bounds memory.
    """

    def __init__(self, plan: Plan, window_features: int = 2**26) -> None:
        self.plan = plan
        patch_voxels = int(np.prod(plan.schedule.patch_size))
        self.window_voxels = max(window_features // plan.network.width, patch_voxels)
        self.lean_voxels = max(self.window_voxels // _LEAN_WINDOW_DIVISOR, patch_voxels)

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        """Return logits `(B, K, X, Y, Z)` for images `(B, C, X, Y, Z)`."""

        def predict(window: Tensor) -> Tensor:
            with autocast(window.device):
                return network(channels_last(window.float())).to(window.dtype)

        logit_count = inputs[:, 0].numel() * len(self.plan.classes)
        is_large = logit_count > _MOST_EXACT_LOGITS and not torch.is_grad_enabled()  # Gradients underflow.
        window = self.window_for(inputs.shape[2:], lean=is_large)
        is_whole = all(size <= side for size, side in zip(inputs.shape[2:], window, strict=True))
        return sliding_window_inference(  # type: ignore[return-value]
            inputs.as_subclass(Tensor).to(torch.float16 if is_large else torch.float32),  # Sets the output's.
            window,
            sw_batch_size=1,
            predictor=predict,
            overlap=_OVERLAP,
            mode="constant" if is_whole else "gaussian",
            sigma_scale=0.2,
            sw_device=inputs.device,
            device=inputs.device if is_whole else torch.device("cpu"),
        )

    def window_for(self, shape: tuple[int, ...], *, lean: bool = False) -> list[int]:
        """Return the window that covers `shape` in the fewest pieces, splitting the longest side in mm."""
        network, patch = self.plan.network, self.plan.schedule.patch_size
        if network.sees_patches_only:
            return list(patch)
        most = min(self.window_voxels, self.lean_voxels) if lean else self.window_voxels
        pieces = np.ones(3)
        while True:
            window = network.round_size(np.divide(shape, 1 + (pieces - 1) * (1 - _OVERLAP)))
            if np.prod(window) <= most:
                return window
            length_mm = np.multiply(window, self.plan.preprocessing.spacing)
            pieces[np.where(np.greater(window, patch), length_mm, 0).argmax()] += 1
