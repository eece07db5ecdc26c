"""The order in which a data loader asks for batches."""

from __future__ import annotations

from collections.abc import Iterator

from torch.utils.data import Sampler


class StepSampler(Sampler[int]):
    """Count the steps that are still to be taken, for a data set that holds one batch per step.

    Args:
        steps: The steps of the whole training.

    Attributes:
        taken: The steps to skip. `ObjectiveTrainer` sets it whenever it starts, so that a resumed run or a
            further federated round gets the batches that are due.
    """

    def __init__(self, steps: int) -> None:
        self.steps, self.taken = steps, 0

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.taken, self.steps))

    def __len__(self) -> int:
        return self.steps - self.taken
