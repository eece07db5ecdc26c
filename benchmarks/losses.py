"""Time every public loss, forward and backward from logits, and print Markdown tables.

    pip install --no-deps pymic
    python benchmarks/losses.py [--device cuda] [--quick] [--parts crf matrix]

| Part | What it times |
|---|---|
| crf | The gated CRF beside PyMIC's and `torch.compile` of the plain filter |
| matrix | Each loss and its peers on small and large inputs |
| scaling | Each loss on ten times the voxels |

PyMIC needs several GB of memory, and `torch.compile` a C++ compiler. `--skip` leaves either out.
Freed memory is kept for reuse, as in training. With `--return-memory`, page faults add to all times.
"""

from __future__ import annotations

import argparse
import inspect
import itertools
import math
import os
import platform
import statistics
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib.util import find_spec

import torch
from monai.losses import DiceLoss
from torch import Tensor
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile

from monai_weaksup import losses
from monai_weaksup.losses import DESCRIPTORS, Boxes, Context, Term
from monai_weaksup.ops import LocalAffinity, potts_energy
from monai_weaksup.startup import keep_freed_memory

Step = Callable[[], Tensor]
Loss = Callable[[Context], Tensor]
Inputs = Sequence[tuple[Sequence[int], int]]

SOFTMAX = "Bare softmax"
CRF = {"sigma_mm": 6.0, "sigma_intensity": 0.1}
CRF_INPUTS = [((12, 4, 256, 256), 5, "pymic"), ((2, 4, 96, 96, 96), 2, "compile")]  # Logits, radius and peer.
INPUTS = [  # Logits and image channels.
    ((1, 2, 33, 47, 29), 1),
    ((8, 4, 181, 217), 4),
    ((1, 30, 45, 61, 53), 4),
    ((2, 4, 96, 96, 96), 1),
    ((1, 2, 96, 512, 512), 1),
]
SCALING_INPUTS = [((1, 4, 12, 128, 128), 1), ((1, 4, 120, 128, 128), 1)]
QUICK_CRF_INPUTS = [((2, 4, 48, 48), 5, "pymic")]
QUICK_INPUTS = [((1, 4, 3, 33, 29), 1), ((1, 4, 30, 33, 29), 1)]


def make_batch(shape: Sequence[int], channels: int, device: torch.device) -> Context:
    """Return random logits with every kind of supervision, and a box per item for up to three classes."""
    torch.manual_seed(0)
    batch, classes, *spatial = shape
    axes = len(spatial)
    numbers = {"volume": 1, "surface": 1, "ratio": classes, "correlation": math.comb(axes, 2)}
    item, channel = torch.cartesian_prod(torch.arange(batch), torch.arange(1, min(classes, 4))).T
    start = torch.tensor(spatial) * channel[:, None] // 8
    boxes = Boxes.from_corners(
        item=item, channel=channel, start=start, stop=start + torch.tensor(spatial) // 2
    )
    with device:
        labels, limits = torch.randint(-1, classes, (batch, 1, *spatial)), torch.tensor([1.0, 2.0])
        return Context(
            torch.randn(shape, requires_grad=True),
            image=torch.rand(batch, channels, *spatial),
            target=labels,
            propagated=labels,
            bounds={name: limits.repeat(batch, classes, numbers.get(name, axes), 1) for name in DESCRIPTORS},
            whole=torch.ones(batch, classes, dtype=torch.bool),
            boxes=boxes,
        )


def public_losses(batch: Context, skip: Sequence[str]) -> Iterator[tuple[str, Loss]]:
    """Yield each loss with its defaults, but for a radius of 2 voxels, followed by its peers."""
    soft = torch.rand_like(batch.logits).softmax(1)
    dice = DiceLoss(include_background=False, softmax=True, to_onehot_y=True, batch=True, ignore_index=255)
    strokes = batch.target.where(batch.target >= 0, 255)
    peers: dict[str, dict[str, Loss]] = {
        "PartialCrossEntropyLoss": {
            "torch's cross-entropy": lambda c: F.cross_entropy(c.logits, c.target[:, 0], ignore_index=-1)
        },
        "PartialDiceLoss": {"MONAI's Dice": lambda c: dice(c.logits, strokes)},
        "ConsistencyLoss": {
            "torch's KL divergence": lambda c: F.kl_div(c.logits.log_softmax(1), soft, reduction="sum")
        },
    }
    if "pymic" not in skip:
        from pymic.loss.seg.ssl import EntropyLoss

        peers["EntropyLoss"] = {
            "PyMIC's entropy": lambda c: EntropyLoss({"loss_acti_func": "softmax"})({"prediction": c.logits})
        }
    for name in losses.__all__:
        kind = getattr(losses, name)
        if not (inspect.isclass(kind) and issubclass(kind, Term)) or inspect.isabstract(kind):
            continue
        term = kind(radius_mm=2) if "radius_mm" in inspect.signature(kind).parameters else kind()
        changes = {"target": soft} if kind is losses.ConsistencyLoss else {}
        if kind is losses.ConstraintLoss:
            yield f"`{name}`, all seven descriptors", term.evaluate
            changes = {"bounds": {key: table for key, table in batch.bounds.items() if key != "surface"}}
        label = f"`{name}`, without `surface`" if "bounds" in changes else f"`{name}`"
        yield label, lambda c, term=term, changes=changes: term.evaluate(replace(c, **changes))
        yield from ((f"Peer: {peer}", loss) for peer, loss in peers.get(name, {}).items())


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


def crf_peer(peer: str, radius: int) -> tuple[str, Loss]:
    """Return PyMIC's loss, or the plain filter under `torch.compile` with our closed-form gradient."""
    if peer == "pymic":
        from pymic.loss.seg.gatedcrf import GatedCRFLoss

        loss, kernels = GatedCRFLoss(), [{"weight": 1, "xy": CRF["sigma_mm"], "rgb": CRF["sigma_intensity"]}]
        return "PyMIC", lambda c: loss(
            c.logits.softmax(1), kernels, radius, {"rgb": c.image}, *c.image.shape[2:]
        )["loss"]

    @torch.compile(fullgraph=True, dynamic=False)
    def compiled(logits: Tensor, image: Tensor) -> Tensor:
        affinity = ShiftedAffinity(image, spacing=(1,) * (image.ndim - 2), radius_mm=radius, **CRF)
        return potts_energy(affinity, logits.softmax(1)) / image.numel()

    return "`torch.compile`", lambda c: compiled(c.logits, c.image)


def steps_of(batch: Context, named: Sequence[tuple[str, Loss]]) -> Iterator[tuple[str, Step]]:
    """Yield a forward and backward pass of a bare softmax, and of each loss on a context of its own."""
    logits, upstream = batch.logits, torch.randn_like(batch.logits)
    yield SOFTMAX, lambda: torch.autograd.grad(logits.softmax(1), logits, upstream)[0]
    for name, loss in named:
        yield name, lambda loss=loss: torch.autograd.grad(loss(replace(batch)), logits)[0]


def seconds(step: Step, device: torch.device, calls: int, budget: float) -> float:
    """Return the median time of at least `calls` calls that take at least `budget` seconds together."""
    synchronize = torch.get_device_module(device).synchronize
    times: list[float] = []
    while len(times) < calls or sum(times) < budget:
        synchronize()
        start = time.perf_counter()
        step()
        synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def peak_bytes(step: Step, device: torch.device) -> float:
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


def crf(options: argparse.Namespace) -> Iterator[Sequence[object]]:
    yield "Logits", "Radius", "Method", "Median ms", "Time / ours", "Gradient cosine", "Peak memory / logits"
    for shape, radius, peer in QUICK_CRF_INPUTS if options.quick else CRF_INPUTS:
        batch = make_batch(shape, 1, options.device)
        named = [("`GatedCRFLoss`", losses.GatedCRFLoss(radius_mm=radius, **CRF).evaluate)]
        softmax, *steps = steps_of(batch, named + ([] if peer in options.skip else [crf_peer(peer, radius)]))
        # PyMIC counts pairs with its zero padding, so gradients are compared away from the borders.
        interior, ours = (..., *[slice(radius, -radius)] * (len(shape) - 2)), None
        for name, step in (*steps, softmax):
            gradient = step()[interior].cpu().double().flatten()  # The first call also compiles.
            elapsed = seconds(step, options.device, 3, 0 if options.quick else 1)
            our_time, our_gradient = ours = ours or (elapsed, gradient)
            cosine = "" if name == SOFTMAX else f"{F.cosine_similarity(gradient, our_gradient, 0, 0):.6f}"
            memory = peak_bytes(step, options.device) / batch.logits.nbytes
            yield (
                _size(shape),
                radius,
                name,
                f"{1000 * elapsed:.2f}",
                f"{elapsed / our_time:.2f}",
                cosine,
                f"{memory:.1f}",
            )


def costs(inputs: Inputs, options: argparse.Namespace, calls: int) -> dict[str, list[tuple[float, float]]]:
    """Return, by loss and for each input, the seconds and the peak memory over that of the logits."""
    rows = defaultdict(list)
    for shape, channels in inputs:
        small = make_batch((*shape[:2], *(min(size, 16) for size in shape[2:])), channels, options.device)
        for _, step in steps_of(small, list(public_losses(small, options.skip))):
            step()  # Compiles the kernels.
        batch = make_batch(shape, channels, options.device)
        for name, step in steps_of(batch, list(public_losses(batch, options.skip))):
            memory = peak_bytes(step, options.device) / batch.logits.nbytes
            rows[name].append((seconds(step, options.device, calls, 0 if options.quick else 0.15), memory))
    return rows


def matrix(options: argparse.Namespace) -> Iterator[Sequence[object]]:
    inputs = QUICK_INPUTS[:1] if options.quick else INPUTS
    rows = costs(inputs, options, calls=1)
    print("Each cell has the median ms, then (time / a bare softmax's, peak memory / the logits').\n")
    yield "Loss", *(f"{_size(shape)}, {channels} ch." for shape, channels in inputs)
    for name, cells in rows.items():
        pairs = zip(cells, rows[SOFTMAX], strict=True)
        yield (
            name,
            *(f"{1000 * own:.2f} ({own / bare:.1f}, {memory:.1f})" for (own, memory), (bare, _) in pairs),
        )


def scaling(options: argparse.Namespace) -> Iterator[Sequence[object]]:
    inputs = QUICK_INPUTS if options.quick else SCALING_INPUTS
    yield "Loss", *(f"{_size(shape)}, ms" for shape, _ in inputs), "Ratio"
    for name, ((small, _), (large, _)) in costs(inputs, options, calls=1 if options.quick else 9).items():
        yield name, f"{1000 * small:.2f}", f"{1000 * large:.2f}", f"{large / small:.1f}"


def _size(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape))


def main(arguments: Sequence[str] | None = None) -> None:
    parts = {"crf": crf, "matrix": matrix, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to see that everything runs")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument(
        "--skip", nargs="+", choices=["pymic", "compile"], default=[], help="peers to leave out"
    )
    parser.add_argument("--return-memory", action="store_true", help="leave the C library's allocator alone")
    options = parser.parse_args(arguments)
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or the profiler announces each start and stop.
    if not options.return_memory:
        keep_freed_memory()
    if find_spec("pymic") is None:
        print("PyMIC is not installed, so it is left out.")
        options.skip = [*options.skip, "pymic"]

    if options.device.type == "cuda":
        torch.cuda.set_device(options.device.index or 0)
        hardware = torch.cuda.get_device_name()
    else:
        hardware = f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"
    print(f"{options.device}: {hardware}, {torch.get_num_threads()} threads, torch {torch.__version__}")
    for part in options.parts:
        print()
        for number, row in enumerate(parts[part](options)):
            print("|", " | ".join(map(str, row)), "|", flush=True)
            if not number:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main()
