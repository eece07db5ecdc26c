"""Run the GPU tests and, if they pass, the GPU benchmarks.

    pip install -e ".[dev]" && pip install --no-deps pymic
    python benchmarks/gpu.py

Further arguments go to `losses.py`.
"""

import subprocess
import sys
from pathlib import Path

import torch

COMMANDS = [
    ["-m", "pytest", "-m", "gpu"],
    ["benchmarks/losses.py", "--device", "cuda", *sys.argv[1:]],
]


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} finds no CUDA device, so nothing was run.")
    for command in COMMANDS:
        if status := subprocess.call([sys.executable, *command], cwd=Path(__file__).resolve().parents[1]):
            sys.exit(status)


if __name__ == "__main__":
    main()
