"""How a method takes part in a training step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from monai_weaksup.losses import Context

Batch = dict[str, Any]
"""What `TrainingBatches` yields, on the trainer's device, with the run's `progress` and the step's `rng`."""

Scores = tuple[Tensor, dict[str, Tensor]]
"""A loss, and the values to log by name."""


class TrainingMethod(nn.Module):
    """A change to what the network sees in a step, or to how its output is scored. This base makes none.

    Its parameters are optimised with the network's, and its `state_dict` goes into checkpoints.
    """

    def attach(self, trainer: Any) -> None:
        """Register with an `ObjectiveTrainer`, as a MONAI handler does."""

    def prepare(self, batch: Batch) -> Batch:
        """Return the batch to run the network on. No gradient is recorded."""
        return batch

    def score(self, context: Context, batch: Batch, rest: Callable[[Context], Scores]) -> Scores:
        """Return the step's loss.

        Args:
            context: The network's output, with the batch's targets.
            batch: The batch, as the last `prepare` left it.
            rest: Scores a context by the methods before this one and the objective.
        """
        return rest(context)
