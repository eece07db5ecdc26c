"""Which device to compute on, and how to run a network fastest there."""

from __future__ import annotations

from functools import cache

import torch
from llvmlite.binding import get_host_cpu_features
from torch import Tensor, nn

from monai_weaksup.errors import InputError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """Return the named device, or else a CUDA device if there is one, or else the CPU.

    Raises:
        InputError: The name means no device that works here.
    """
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device '{name}' is not available. Try cpu, or cuda with an NVIDIA GPU."
        ) from error


@cache
def fastest_precision(device: torch.device) -> str:
    """Return `"bfloat16"` where the hardware has it, and else `"float32"`, since emulation is slow."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and get_host_cpu_features().get("avx512bf16", False)
    return "bfloat16" if native else "float32"


def autocast(device: torch.device, precision: str = "bfloat16") -> torch.autocast:
    """Return a context for a network's forward pass in `precision`, if that is fast on the device."""
    enabled = precision == fastest_precision(device) == "bfloat16"
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def place_network(network: nn.Module, device: torch.device | str) -> nn.Module:
    """Move a 3D network to `device`, with channels last where its convolutions are faster that way."""
    layout = (
        torch.channels_last_3d if torch.device(device).type in ("cpu", "cuda") else torch.contiguous_format
    )
    return network.to(device, memory_format=layout)  # type: ignore[call-overload]


def channels_last(images: Tensor) -> Tensor:
    """Lay `(B, C, X, Y, Z)` out with channels last.

    With one channel `contiguous` would do nothing, and the first layers would then run in a mix of layouts.
    """
    if images.device.type not in ("cpu", "cuda"):
        return images
    return torch.empty_like(images, memory_format=torch.channels_last_3d).copy_(images)
