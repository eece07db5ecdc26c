"""Segmenting a new structure from a few annotated scans, on the features of a frozen network."""

from monai_weaksup.inference.few_shot.inferer import FewShotInferer
from monai_weaksup.inference.few_shot.network import PrototypeNetwork

__all__ = ["FewShotInferer", "PrototypeNetwork"]
