"""The trainer, its optimiser and its handlers."""

from monai_weaksup.engines.handlers import TermLogger
from monai_weaksup.engines.optimizer import ConvMuon
from monai_weaksup.engines.ranks import rank, rank_device
from monai_weaksup.engines.sampler import StepSampler
from monai_weaksup.engines.trainer import ObjectiveTrainer

__all__ = ["ConvMuon", "ObjectiveTrainer", "StepSampler", "TermLogger", "rank", "rank_device"]
