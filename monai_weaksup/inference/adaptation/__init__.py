"""Adapting a trained network to new scans, without their labels and without the training data."""

from monai_weaksup.inference.adaptation.inferer import AdaptiveInferer
from monai_weaksup.inference.adaptation.procedure import Adaptation

__all__ = ["Adaptation", "AdaptiveInferer"]
