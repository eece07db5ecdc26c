"""The trainer, its optimiser and its handlers."""

from monai_weaksup.engines.handlers import TermLogger
from monai_weaksup.engines.optimizer import ConvMuon
from monai_weaksup.engines.trainer import ObjectiveTrainer

__all__ = ["ConvMuon", "ObjectiveTrainer", "TermLogger"]
