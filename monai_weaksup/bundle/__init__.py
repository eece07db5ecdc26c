"""Writing and opening the MONAI bundles in which models are stored."""

from monai_weaksup.bundle.files import FORMAT_VERSION, load_weights, refuse_trained, run_folder, save_trained
from monai_weaksup.bundle.model import Model

__all__ = ["FORMAT_VERSION", "Model", "load_weights", "refuse_trained", "run_folder", "save_trained"]
