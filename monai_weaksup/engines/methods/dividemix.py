"""Finding the annotations that may be wrong while training, and on request no longer learning from them."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from torch import Tensor, distributed

from monai_weaksup.data import TrainingBatches
from monai_weaksup.data.suspects import Suspect, find_suspects
from monai_weaksup.engines.methods.base import Batch, Scores, TrainingMethod
from monai_weaksup.engines.ranks import rank, rank_count
from monai_weaksup.io.tables import write_table
from monai_weaksup.losses import Context
from monai_weaksup.plan import UNLABELLED

SUSPECTS = "suspect_annotations.csv"
"""The name of the list in the run's folder."""

_COLUMNS = ("case", "class", "loss", "usual_loss", "probability", "files")
_WARM_UP = 0.1
_REVIEWS = 20
_MEMORY = 0.85  # The weight that the earlier patches keep at each review.


class SuspectList(TrainingMethod):
    """List the annotations that the network disagrees with most. Training is exactly as without it.

    Each step adds to a tally of how the network agrees with each annotation. Twenty times in a run,
    `find_suspects` reviews it, which is the only time that a GPU is waited for.

    Args:
        batches: What is trained on.
        run_dir: The folder that gets the list of suspects after the last step.

    Attributes:
        tally: What `find_suspects` takes, the same on all ranks.
        suspect: True for each annotation that the last review listed, `(cases, channels)`.
    """

    tally: Tensor
    suspect: Tensor

    def __init__(self, batches: TrainingBatches, run_dir: Path | str) -> None:
        super().__init__()
        self._batches, self._list = batches, Path(run_dir, SUSPECTS)
        shape = (len(batches.data), len(batches.plan.classes.names))
        self.register_buffer("tally", torch.zeros(*shape, 4))
        self.register_buffer("suspect", torch.zeros(shape, dtype=torch.bool))

    def attach(self, trainer: Any) -> None:
        steps, every = trainer.plan.schedule.steps, max(trainer.plan.schedule.steps // _REVIEWS, 1)
        reviews = Events.ITERATION_COMPLETED(lambda _, step: (steps - step) % every == 0)
        trainer.add_event_handler(reviews, lambda: self._review(is_last=trainer.state.iteration == steps))

    def score(self, context: Context, batch: Batch, rest: Callable[[Context], Scores]) -> Scores:
        if context.progress < _WARM_UP or context.target is None:
            return rest(context)
        predicted = self._batches.plan.classes.most_likely(context.logits.detach(), axis=1)[:, None]
        counts = _count(context.target, predicted, self.tally.shape[1])
        if context.undrawn is not None:  # Finding an organ that nobody drew is no disagreement.
            counts = counts.masked_fill(context.undrawn[..., None], 0)
        self._record(batch["case"], counts)
        return rest(self._relabel(context, predicted, batch["case"]))

    def _relabel(self, context: Context, predicted: Tensor, cases: Tensor) -> Context:
        return context

    @cached_property
    def _is_full_mask(self) -> np.ndarray:
        return np.array([case.is_full_mask for case in self._batches.store])

    def _record(self, cases: Tensor, counts: Tensor) -> None:
        news = torch.zeros_like(self.tally).index_add_(0, cases, counts)
        if rank_count() > 1:  # At every step, since a checkpoint holds only the first rank's state.
            distributed.all_reduce(news)
        self.tally += news

    def _review(self, *, is_last: bool) -> None:
        suspects = find_suspects(self.tally.cpu().numpy(), self._is_full_mask)
        self.tally *= _MEMORY
        self.suspect.zero_()
        self.suspect[[each.case for each in suspects], [each.channel for each in suspects]] = True
        if is_last and rank() == 0:
            write_table(self._list, [_COLUMNS, *map(self._row, suspects)])

    def _row(self, suspect: Suspect) -> Sequence[str]:
        case, name = self._batches.data[suspect.case], self._batches.plan.classes.names[suspect.channel]
        numbers = (f"{number:.3f}" for number in (suspect.loss, suspect.usual, suspect.probability))
        return case.name, name, *numbers, "; ".join(str(source.path) for source in case.annotations)


class DivideMix(SuspectList):
    """DivideMix's split (Li et al., 2020) per case and class, with one network and no extra forward pass.

    In a suspect's case, the network's own prediction takes the place of the labels of that class. The
    annotation is still tallied, so it can regain trust. It takes the arguments of `SuspectList`.
    """

    def _relabel(self, context: Context, predicted: Tensor, cases: Tensor) -> Context:
        other = copy.copy(context)  # It shares the softmax.
        other.target, other.propagated = (
            None if labels is None else _refine(labels, predicted, self.suspect[cases])
            for labels in (context.target, context.propagated)
        )
        return other


def _count(labels: Tensor, predicted: Tensor, classes: int) -> Tensor:
    """Return each patch's addition to the tally. `bincount` would wait for a GPU."""
    pairs = predicted.add(labels + 1, alpha=classes).flatten(1)
    table = pairs.new_zeros(len(pairs), (classes + 1) * classes)
    table.scatter_add_(1, pairs, pairs.new_ones(1).expand_as(pairs))
    confusion = table.view(-1, classes + 1, classes)[:, 1:].float()
    both, drawn, found = confusion.diagonal(dim1=1, dim2=2), confusion.sum(2), confusion.sum(1)
    return torch.stack([both, drawn, found, (drawn + found).sign()], -1)


def _refine(labels: Tensor, predicted: Tensor, suspect: Tensor) -> Tensor:
    """Take the prediction for each labelled voxel at which either has a `suspect` `(B, K)` class.

    What was drawn and not found becomes unlabelled, so that a hard lesion is never taught as background.
    """
    drawn, found = (suspect.gather(1, each.flatten(1).long().clamp(min=0)) for each in (labels, predicted))
    instead = predicted.masked_fill(predicted == 0, UNLABELLED)
    return torch.where((drawn | found).view_as(labels) & (labels != UNLABELLED), instead, labels)
