"""What a bundle runs to segment a scan: preprocessing, the inferer and postprocessing."""

from monai_weaksup.inference.adaptation import Adaptation, AdaptiveInferer
from monai_weaksup.inference.few_shot import FewShotInferer, PrototypeNetwork
from monai_weaksup.inference.inferer import VolumeInferer
from monai_weaksup.inference.saving import SaveImageVolumed
from monai_weaksup.inference.transforms import LoadImageVolumed, PrepareImaged, RestoreLabelsd, UsableScans

__all__ = [
    "Adaptation",
    "AdaptiveInferer",
    "FewShotInferer",
    "LoadImageVolumed",
    "PrepareImaged",
    "PrototypeNetwork",
    "RestoreLabelsd",
    "SaveImageVolumed",
    "UsableScans",
    "VolumeInferer",
]
