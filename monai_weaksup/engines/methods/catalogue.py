"""The methods that a plan can name, each as settings of a few mechanisms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from monai.transforms import CutMix, CutOut, MixUp
from torch import nn

from monai_weaksup.data import TrainingBatches
from monai_weaksup.data.planning.transfer import channels_in, require_fitted
from monai_weaksup.engines.methods.base import TrainingMethod
from monai_weaksup.engines.methods.dividemix import DivideMix, SuspectList
from monai_weaksup.engines.methods.fine_tuning import FineTuning
from monai_weaksup.engines.methods.perturbations import CopyPaste, Deformation, Mixing, Perturbation
from monai_weaksup.engines.methods.pretraining import PRETRAINING_SHARE, Inpainting, SimCLR
from monai_weaksup.engines.methods.self_training import SelfTraining
from monai_weaksup.engines.methods.teacher import Teacher
from monai_weaksup.errors import InputError
from monai_weaksup.losses import ConsistencyLoss, Objective, PartialDiceLoss, PseudoLabeller, Ramp, Term
from monai_weaksup.plan import Plan

_WARM_UP, _RAMP = 0.1, 0.2  # Shares of a run: before a network can teach, and until it counts in full.


@dataclass(frozen=True)
class Ancestor:
    """A trained model that a new training builds on, and a fingerprint of its weights."""

    plan: Plan
    network: nn.Module
    fingerprint: str


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Settings of `SelfTraining`, named as in `Teacher`, `PseudoLabeller` and `ConsistencyLoss`.

    Attributes:
        mixers: The perturbations before the deformation.
        bend: That of the `Deformation`, or None for none.
        dice: Whether a Dice loss joins the consistency loss.
    """

    memory: float = 0.0
    zooms: Sequence[float] = (1,)
    threshold: float = 0.0
    temperature: float = 0.0
    mixers: Sequence[Perturbation] = ()
    bend: float | None = 0.04
    distance: Literal["kl", "squared"] = "kl"
    dice: bool = False
    weight: float = 1.0


RECIPES = {
    "self_training": Recipe(memory=0.99, mixers=[CopyPaste()], dice=True),
    "pseudo_label": Recipe(threshold=0.95, bend=None),
    "mean_teacher": Recipe(memory=0.99, temperature=1, distance="squared"),
    "uda": Recipe(threshold=0.8, temperature=0.4),
    "fixmatch": Recipe(threshold=0.95, mixers=[Mixing(CutMix), Mixing(CutOut)]),
    "mixmatch": Recipe(
        zooms=(0.9, 1), temperature=0.5, mixers=[Mixing(MixUp, 0.5)], distance="squared", weight=10
    ),
    "distillation": Recipe(temperature=2),
    "data_distillation": Recipe(memory=0.99, zooms=(0.85, 1, 1.15), threshold=0.9, dice=True),
}
_PRETRAINING = {"simclr": SimCLR, "inpainting": Inpainting}


def make_methods(
    network: nn.Module,
    batches: TrainingBatches,
    run_dir: Path | str,
    *,
    source: Ancestor | None = None,
    teacher: Ancestor | None = None,
) -> list[TrainingMethod]:
    """Build the methods that the plan of `batches` names.

    Args:
        network: The network to be trained.
        batches: What it is trained on.
        run_dir: The folder for what must not be shared with the bundle.
        source: The model to fine-tune.
        teacher: A model that teaches in place of the network's own average.

    Raises:
        InputError: A name is unknown, its method lacks the model that it builds on, or the plan was not
            made for such a model.
    """
    plan = batches.plan
    require_fitted(plan, source=source.plan if source else None, teacher=teacher.plan if teacher else None)

    def make(name: str) -> TrainingMethod:
        if name == "fine_tuning" and source:
            return FineTuning(source.network, channels_in(source.plan, plan), plan.network.head)
        if name == "fine_tuning" or (name == "distillation" and not teacher):
            option, key = ("--from", "source_dir") if name == "fine_tuning" else ("--teacher", "teacher_dir")
            raise InputError(f"'{name}' needs a trained model: give {option}, or {key} in the bundle CLI.")
        if name == "list_suspects":
            return SuspectList(batches, run_dir)
        if name == "dividemix":
            return DivideMix(batches, run_dir)
        if name in _PRETRAINING:
            return _PRETRAINING[name](plan)
        if name in RECIPES:
            return follow_recipe(RECIPES[name], network, plan, teacher)
        raise InputError(f"The plan names the unknown method '{name}'. Upgrade monai_weaksup.")

    return [make(name) for name in plan.schedule.methods]


def follow_recipe(
    recipe: Recipe, network: nn.Module, plan: Plan, model: Ancestor | None = None
) -> SelfTraining:
    """Put a recipe together. The teacher is a frozen `model`, or else follows `network`."""
    start = PRETRAINING_SHARE if _PRETRAINING.keys() & plan.schedule.methods else 0.0
    if model:
        channels = [channel or 0 for channel in channels_in(model.plan, plan)]
        teacher = Teacher(model.network, plan, memory=1, channels=channels, zooms=recipe.zooms)
    else:
        teacher, start = Teacher(network, plan, memory=recipe.memory, zooms=recipe.zooms), start + _WARM_UP
    # Sharpening changes the target alone, whereas distillation softens both sides.
    terms: dict[str, Term] = {
        "consistency": ConsistencyLoss(distance=recipe.distance, temperature=max(recipe.temperature, 1))
    }
    return SelfTraining(
        plan,
        teacher=teacher,
        labeller=PseudoLabeller(
            len(plan.classes.names), threshold=recipe.threshold, temperature=recipe.temperature
        ),
        objective=Objective(terms | ({"pseudo_dice": PartialDiceLoss()} if recipe.dice else {})),
        weight=Ramp(recipe.weight, start, start + _RAMP),
        perturbations=[*recipe.mixers, *([] if recipe.bend is None else [Deformation(plan, recipe.bend)])],
    )
