"""Writing and opening the MONAI bundles in which models are stored."""

from monai_weaksup.bundle.files import FORMAT_VERSION, load_weights, run_folder
from monai_weaksup.bundle.model import Model
from monai_weaksup.bundle.trained import save_trained
from monai_weaksup.bundle.training import TrainingRun
from monai_weaksup.plan.plan import refuse_format_1

__all__ = ["FORMAT_VERSION", "Model", "TrainingRun", "load_weights", "run_folder", "save_trained"]

unfinished_folder = refuse_format_1  # The train config of format 1 calls this first.
