"""The trainer, its optimiser and its handlers."""

from monai_weaksup.engines.handlers import TermLogger
from monai_weaksup.engines.methods.base import TrainingMethod
from monai_weaksup.engines.methods.catalogue import make_methods
from monai_weaksup.engines.optimizer import ConvMuon
from monai_weaksup.engines.ranks import rank, rank_device
from monai_weaksup.engines.trainer import ObjectiveTrainer, StepSampler

__all__ = [
    "ConvMuon",
    "ObjectiveTrainer",
    "StepSampler",
    "TermLogger",
    "TrainingMethod",
    "make_methods",
    "rank",
    "rank_device",
]
