"""Time `GatedCRFLoss`, forward and backward from logits, beside its peers, and print a Markdown table.

    pip install --no-deps pymic
    python benchmarks/gated_crf.py [--device cuda]

PyMIC needs several GB of memory, and `torch.compile` a C++ compiler. `--skip` leaves either out.
"""

from __future__ import annotations

import argparse
import itertools
import math
import platform
import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile

from monai_weaksup.losses.gated_crf import GatedCRFLoss
from monai_weaksup.ops import LocalAffinity, potts_energy

SIGMA_MM, SIGMA_INTENSITY = 6.0, 0.1
Loss = Callable[[Tensor, Tensor], Tensor]


@dataclass
class Case:
    shape: tuple[int, ...]
    radius: int
    peers: tuple[str, ...] = ()


CASES = [
    Case((12, 4, 256, 256), 5, ("pymic", "softmax")),
    Case((12, 4, 256, 256), 20),
    Case((2, 4, 96, 96, 96), 2, ("compile", "softmax")),
]


class ShiftedAffinity(LocalAffinity):
    """The same filter as a sum of shifted views, with no writes in place to hinder `torch.compile`."""

    def __call__(self, x: Tensor) -> Tensor:
        shape, radius = x.shape[2:], self.window.radius[0]
        values, guide = (F.pad(tensor, [radius] * 2 * len(shape)) for tensor in (x, self.image))
        out = torch.zeros_like(x)
        for offset, log_weight in self.window.neighbours(shape):
            there = (..., *(slice(radius + d, radius + d + n) for d, n in zip(offset, shape, strict=True)))
            contrast = (guide[there] - self.image).square()
            out = out + torch.exp(log_weight - contrast / (2 * self.sigma_intensity**2)) * values[there]
        return out


def ours(radius: int) -> Loss:
    return GatedCRFLoss(radius_mm=radius, sigma_mm=SIGMA_MM, sigma_intensity=SIGMA_INTENSITY)


def pymic(radius: int) -> Loss:
    from pymic.loss.seg.gatedcrf import GatedCRFLoss as Peer

    kernels = [{"weight": 1, "xy": SIGMA_MM, "rgb": SIGMA_INTENSITY}]
    return lambda logits, image: Peer()(logits.softmax(1), kernels, radius, {"rgb": image}, *image.shape[2:])[
        "loss"
    ]


def compiled(radius: int) -> Loss:
    """Return the plain filter under `torch.compile`, with the same closed-form gradient as ours."""

    @torch.compile(fullgraph=True, dynamic=False)
    def loss(logits: Tensor, image: Tensor) -> Tensor:
        spacing = (1,) * (image.ndim - 2)
        affinity = ShiftedAffinity(
            image, spacing=spacing, radius_mm=radius, sigma_mm=SIGMA_MM, sigma_intensity=SIGMA_INTENSITY
        )
        return potts_energy(affinity, logits.softmax(1)) / image.numel()

    return loss


PEERS = {"pymic": ("PyMIC", pymic), "compile": ("`torch.compile`", compiled)}


def seconds(step: Callable[[], Tensor], device: torch.device) -> float:
    """Return the median time of at least three calls that take at least a second together."""
    synchronize = torch.get_device_module(device).synchronize
    times: list[float] = []
    while len(times) < 3 or sum(times) < 1:
        synchronize()
        start = time.perf_counter()
        step()
        synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_bytes(step: Callable[[], Tensor], device: torch.device) -> float:
    """Return the most memory that one call holds at once, its result included."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    if device.type != "cpu":
        return math.nan
    # The profiler sees torch's allocations and tracemalloc Numba's. The sum of their peaks is an upper bound.
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        tracemalloc.start()
        step()
        _, buffers = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return buffers + max(itertools.accumulate(event.nbytes() for event in events))


def report(case: Case, device: torch.device, skip: list[str]) -> None:
    """Print one row for our loss and one for each peer."""
    torch.manual_seed(0)
    logits = torch.randn(case.shape, device=device, requires_grad=True)
    image = torch.rand(case.shape[0], 1, *case.shape[2:], device=device)

    def backward(loss: Loss) -> Callable[[], Tensor]:
        return lambda: torch.autograd.grad(loss(logits, image), logits)[0]

    steps = {"`GatedCRFLoss`": backward(ours(case.radius))}
    for peer in (peer for peer in case.peers if peer not in skip):
        if peer == "softmax":
            upstream = torch.randn_like(logits)
            steps["Bare softmax"] = lambda g=upstream: torch.autograd.grad(logits.softmax(1), logits, g)[0]
        else:
            name, build = PEERS[peer]
            steps[name] = backward(build(case.radius))

    # PyMIC counts pairs with its zero padding, so gradients are compared away from the borders.
    interior = (..., *[slice(case.radius, -case.radius)] * (logits.ndim - 2))
    baseline = None
    for name, step in steps.items():
        gradient = step()[interior].cpu().double().flatten()  # The first call also compiles.
        elapsed, peak = seconds(step, device), peak_bytes(step, device)
        our_time, our_gradient = baseline = baseline or (elapsed, gradient)
        cosine = gradient @ our_gradient / (gradient.norm() * our_gradient.norm())
        cells = [
            "x".join(map(str, case.shape)),
            case.radius,
            name,
            f"{1000 * elapsed:.2f}",
            f"{elapsed / our_time:.2f}",
            "" if name == "Bare softmax" else f"{cosine:.6f}",
            f"{peak / logits.nbytes:.1f}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--skip", nargs="+", choices=PEERS, default=[], help="peers to leave out")
    options = parser.parse_args()

    if options.device.type == "cuda":
        torch.cuda.set_device(options.device.index or 0)
        hardware = torch.cuda.get_device_name()
    else:
        hardware = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    print(f"{options.device}: {hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| Logits | Radius | Method | Median ms | Time / ours | Gradient cosine | Peak memory / logits |")
    print("|---|--:|---|--:|--:|--:|--:|")
    for case in CASES:
        report(case, options.device, options.skip)


if __name__ == "__main__":
    main()
