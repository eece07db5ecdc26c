"""Remedies for scarce and unreliable labels, each of which hooks into the one training step."""

from monai_weaksup.engines.methods.base import TrainingMethod
from monai_weaksup.engines.methods.catalogue import Recipe, follow_recipe
from monai_weaksup.engines.methods.perturbations import CopyPaste, Mixing

__all__ = ["CopyPaste", "Mixing", "Recipe", "TrainingMethod", "follow_recipe"]
