"""What a training does in each step, and for how many."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args

UnannotatedMethod = Literal[
    "self_training",
    "pseudo_label",
    "mean_teacher",
    "uda",
    "fixmatch",
    "mixmatch",
    "distillation",
    "data_distillation",
]
PretrainingMethod = Literal["simclr", "inpainting"]

SELF_TRAINING = frozenset(get_args(UnannotatedMethod))
"""The methods that fill half of each batch with patches that have no annotation."""

NEEDS_UNANNOTATED = SELF_TRAINING.union(get_args(PretrainingMethod))
"""The methods that also learn from scans without their annotations."""

FINDS_SUSPECTS = frozenset({"list_suspects", "dividemix"})
"""The methods that list the annotations which may be wrong."""


@dataclass(frozen=True, kw_only=True)
class TrainingSchedule:
    """The batches, steps and methods of a training.

    Attributes:
        patch_size: Voxels per training patch.
        batch_size: Annotated patches per step. Self-training adds as many without annotations.
        steps: Optimiser steps.
        seed: Seeds the weights and the sampling.
        precision: The network's arithmetic: `"float32"`, or `"bfloat16"` where the device has it.
        methods: The names of the methods that training uses beside its objective.
    """

    patch_size: Sequence[int] = (32, 32, 32)
    batch_size: int = 2
    steps: int = 1000
    seed: int = 0
    precision: str = "float32"
    methods: Sequence[str] = ()

    @property
    def needs_unannotated(self) -> bool:
        """Whether a method also learns from scans without their annotations."""
        return not NEEDS_UNANNOTATED.isdisjoint(self.methods)
