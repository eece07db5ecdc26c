"""The one mechanism behind pseudo-labelling, consistency training and distillation."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch
from ignite.engine import Events
from torch import Tensor

from monai_weaksup.engines.methods.base import Batch, Scores, TrainingMethod
from monai_weaksup.engines.methods.perturbations import Perturbation
from monai_weaksup.engines.methods.teacher import Teacher
from monai_weaksup.engines.ranks import unwrapped
from monai_weaksup.losses import Context, Objective, PseudoLabeller, Schedule
from monai_weaksup.plan import UNLABELLED, Plan

_COUNT_MEMORY = 0.99


class SelfTraining(TrainingMethod):
    """Train on a hard view of unannotated patches, against what a teacher makes of an easy view.

    The teacher sees the patches as they were scanned. The student gets them with a random appearance, then
    perturbed together with their targets, in the same pass as the annotated patches. Each step logs how many
    voxels each class was given, and a class that is left with none earns a warning at the end.

    Args:
        plan: Gives the classes and steps.
        teacher: Predicts the easy view.
        labeller: Turns its probabilities into targets.
        objective: Scores the student's output against them.
        weight: The weight of that score. While it is 0, the unannotated patches cost nothing.
        perturbations: Applied in order.
    """

    recent_counts: Tensor

    def __init__(
        self,
        plan: Plan,
        *,
        teacher: Teacher,
        labeller: PseudoLabeller,
        objective: Objective,
        weight: Schedule,
        perturbations: Sequence[Perturbation] = (),
    ) -> None:
        super().__init__()
        self.plan, self.teacher, self.labeller, self.objective = plan, teacher, labeller, objective
        self.weight, self.perturbations = weight, perturbations
        self.register_buffer("recent_counts", torch.zeros(len(plan.classes.names)))

    def extra_repr(self) -> str:
        return f"weight={self.weight}, perturbations={self.perturbations}"

    def attach(self, trainer: Any) -> None:
        student = unwrapped(trainer.network)
        trainer.add_event_handler(
            Events.ITERATION_STARTED, lambda: self.teacher.follow(student, trainer.state.iteration)
        )
        trainer.add_event_handler(
            Events.ITERATION_COMPLETED(once=self.plan.schedule.steps), self._warn_of_dead_classes
        )

    def prepare(self, batch: Batch) -> Batch:
        if "unannotated" not in batch or not self.weight(batch["progress"]):
            return batch
        patches = batch["unannotated"]
        target = self.labeller(self.teacher(patches["guide"]) * patches["mask"])
        counts = target.sum((0, 2, 3, 4))
        self.recent_counts.mul_(_COUNT_MEMORY).add_(counts)

        layers = torch.cat([patches["image"], target], 1)
        annotated = torch.cat([batch["image"], _sure_targets(batch, len(counts))], 1)
        for perturb in self.perturbations:
            layers = perturb(layers, annotated, batch["rng"])
        images, target = layers.split([len(self.plan.preprocessing.channels), len(counts)], 1)
        return batch | {"image": torch.cat([batch["image"], images]), "pseudo_labels": (target, counts)}

    def score(self, context: Context, batch: Batch, rest: Callable[[Context], Scores]) -> Scores:
        if "pseudo_labels" not in batch:
            return rest(context)
        target, counts = batch["pseudo_labels"]
        annotated, unannotated = context.logits.split([len(context.logits) - len(target), len(target)])
        total, values = rest(replace(context, logits=annotated))
        loss, own = self.objective(Context(unannotated, target=target, progress=context.progress))
        own |= {f"pseudo-labels/{name}": n for name, n in zip(self.plan.classes.names, counts, strict=True)}
        return total + self.weight(context.progress) * loss, values | own

    def _warn_of_dead_classes(self) -> None:
        counts = self.recent_counts.tolist()
        dead = [name for name, count in zip(self.plan.classes.names, counts, strict=True) if count < 1]
        if dead and any(counts):
            warnings.warn(
                f"By the end of training no unannotated voxel was taken for {', '.join(map(repr, dead))}, so "
                "the model will probably miss it. Annotate it in more scans, or train for longer.",
                stacklevel=1,
            )


def _sure_targets(batch: Batch, classes: int) -> Tensor:
    """Return the annotated patches' labels as probabilities, with all zeros where there is none."""
    labels = batch["propagated"]
    if "unknown" in batch:  # A class that was left out may be anywhere but under a stroke.
        labels = torch.where(batch["unknown"].any(1).view(-1, 1, 1, 1, 1), batch["label"], labels)
    if "undrawn" in batch:  # One that was not drawn may be under the annotated background too.
        labels = labels.masked_fill(batch["undrawn"].any(1).view(-1, 1, 1, 1, 1) & (labels == 0), UNLABELLED)
    return (labels == torch.arange(classes, device=labels.device).view(-1, 1, 1, 1)).float()
