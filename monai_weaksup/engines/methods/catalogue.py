"""The methods that a dataset file can name."""

from __future__ import annotations

from pathlib import Path

from torch import nn

from monai_weaksup.data import TrainingBatches
from monai_weaksup.engines.methods.base import TrainingMethod


def make_methods(network: nn.Module, batches: TrainingBatches, run_dir: Path | str) -> list[TrainingMethod]:
    """Build the methods that the plan of `batches` names."""
    methods: list[TrainingMethod] = []
    for name in batches.plan.methods:
        if name == "dividemix":
            from monai_weaksup.engines.methods.dividemix import DivideMix

            methods.append(DivideMix(batches, run_dir))
    return methods
