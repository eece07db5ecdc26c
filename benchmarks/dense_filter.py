"""Compare the long-range filter with the permutohedral lattice of `pydensecrf2`, on 128^3 voxels of a brain.

    pip install pydensecrf2
    python benchmarks/dense_filter.py DATA

`DATA` holds `ms_lesions/t1.nii.gz`. Both filters are timed with their set-up. The lattice is not charged for
building its features, nor for the softmax in its inference step, and its output is rescaled to fit best.
"""

from __future__ import annotations

import argparse
import statistics
import time
from pathlib import Path

import nibabel
import numpy as np
import torch
from pydensecrf import densecrf
from torch import Tensor

from monai_weaksup.ops.long_range import LongRangeAffinity

SIDE = 128


def load_image(path: Path) -> Tensor:
    """Return the central cube of a 1 mm scan as z-scores."""
    scan = torch.from_numpy(nibabel.load(path).get_fdata(dtype=np.float32))
    cube = scan[tuple(slice((size - SIDE) // 2, (size + SIDE) // 2) for size in scan.shape)].contiguous()
    return (cube - cube.mean()) / cube.std()


def random_prediction(classes: int) -> Tensor:
    """Return confident probabilities that form blobs about 16 voxels wide."""
    logits = 3 * torch.randn(1, classes, 8, 8, 8)
    return torch.nn.functional.interpolate(logits, size=(SIDE,) * 3, mode="trilinear")[0].softmax(0)


def exact_filter(features: Tensor, x: Tensor, voxels: Tensor) -> Tensor:
    """Return the all-pairs sum at `voxels`, `(K, len(voxels))`."""
    distances = ((features - features[:, voxel, None]).square_().sum(0) for voxel in voxels)
    return torch.stack([x @ distance.clamp_(max=80).mul_(-0.5).exp_() for distance in distances], 1)


def run_grid(image: Tensor, x: Tensor, sigma_mm: float, sigma_intensity: float) -> tuple[Tensor, float]:
    start = time.perf_counter()
    affinity = LongRangeAffinity(
        image[None, None], spacing=(1, 1, 1), sigma_mm=sigma_mm, sigma_intensity=sigma_intensity
    )
    filtered = affinity(x.view(1, -1, *image.shape))
    seconds = time.perf_counter() - start
    return filtered.view_as(x) * (2 * np.pi * sigma_mm**2) ** 1.5, seconds


def run_lattice(features: Tensor, x: Tensor) -> tuple[Tensor, float]:
    crf = densecrf.DenseCRF(x.shape[1], len(x))
    crf.setUnaryEnergy(-x.log().numpy())
    probabilities, scratch, message = (crf.startInference()[0] for _ in range(3))
    start = time.perf_counter()
    crf.stepInference(probabilities, scratch, message)  # With no pairwise term, this is the overhead alone.
    middle = time.perf_counter()
    crf.addPairwiseEnergy(features.numpy(), compat=1, normalization=densecrf.NO_NORMALIZATION)
    crf.stepInference(probabilities, scratch, message)
    seconds = (time.perf_counter() - middle) - (middle - start)
    return torch.from_numpy(np.array(message)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sigma-mm", type=float, nargs="+", default=[4, 8, 16, 32])
    parser.add_argument("--sigma-intensity", type=float, default=0.3)
    parser.add_argument("--classes", type=int, default=4)
    parser.add_argument("--samples", type=int, default=500, help="voxels at which the error is measured")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    torch.manual_seed(0)
    image = load_image(args.data / "ms_lesions" / "t1.nii.gz")
    x = random_prediction(args.classes).flatten(1)
    voxels = torch.randint(image.numel(), (args.samples,))
    positions = torch.from_numpy(np.indices(image.shape, np.float32)).flatten(1)

    print(f"{args.classes} classes, {torch.get_num_threads()} threads, median of {args.repeats} runs\n")
    print("| sigma (mm) | pydensecrf2 (ms) | Ours (ms) | Speed-up | pydensecrf2 error | Our error |")
    print("|---|---|---|---|---|---|")
    for sigma_mm in args.sigma_mm:
        features = torch.cat([positions / sigma_mm, image.view(1, -1) / args.sigma_intensity])
        exact = exact_filter(features, x, voxels)
        their_times, our_times = [], []
        for _ in range(args.repeats):
            theirs, seconds = run_lattice(features, x)
            their_times.append(seconds)
            ours, seconds = run_grid(image, x, sigma_mm, args.sigma_intensity)
            our_times.append(seconds)
        theirs, ours = theirs[:, voxels], ours[:, voxels]
        theirs *= (theirs * exact).sum() / theirs.square().sum()
        their_error, our_error = ((result - exact).norm() / exact.norm() for result in (theirs, ours))
        their_ms, our_ms = (1000 * statistics.median(times) for times in (their_times, our_times))
        print(
            f"| {sigma_mm:g} | {their_ms:.0f} | {our_ms:.0f} | {their_ms / our_ms:.1f}x "
            f"| {their_error:.1%} | {our_error:.1%} |"
        )


if __name__ == "__main__":
    main()
