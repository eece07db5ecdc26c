"""Writing and opening the MONAI bundles in which models are stored."""

from monai_weaksup.bundle.files import FORMAT_VERSION, load_weights, refuse_trained, run_folder, save_trained
from monai_weaksup.bundle.model import Model
from monai_weaksup.bundle.training import discard_unfinished, run_training, unfinished_folder

__all__ = [
    "FORMAT_VERSION",
    "Model",
    "discard_unfinished",
    "load_weights",
    "refuse_trained",
    "run_folder",
    "run_training",
    "save_trained",
    "unfinished_folder",
]
