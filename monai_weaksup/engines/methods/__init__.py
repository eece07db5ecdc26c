"""Remedies for scarce and unreliable labels, each of which hooks into the one training step."""

from monai_weaksup.engines.methods.base import TrainingMethod
from monai_weaksup.engines.methods.catalogue import RECIPES, Ancestor, Recipe, follow_recipe, make_methods
from monai_weaksup.engines.methods.dividemix import DivideMix
from monai_weaksup.engines.methods.fine_tuning import FineTuning
from monai_weaksup.engines.methods.perturbations import CopyPaste, Deformation, Mixing
from monai_weaksup.engines.methods.pretraining import Inpainting, SimCLR
from monai_weaksup.engines.methods.self_training import SelfTraining
from monai_weaksup.engines.methods.teacher import Teacher

__all__ = [
    "RECIPES",
    "Ancestor",
    "CopyPaste",
    "Deformation",
    "DivideMix",
    "FineTuning",
    "Inpainting",
    "Mixing",
    "Recipe",
    "SelfTraining",
    "SimCLR",
    "Teacher",
    "TrainingMethod",
    "follow_recipe",
    "make_methods",
]
