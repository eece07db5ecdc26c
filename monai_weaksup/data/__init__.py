"""From a dataset file to a plan, and to the batches that training sees."""

from monai_weaksup.data.batches import TrainingBatches
from monai_weaksup.data.cases import UNLABELLED, AnnotationSource, Case, Classes
from monai_weaksup.data.dataset_file import DatasetSpec, load_dataset
from monai_weaksup.data.plan import Plan
from monai_weaksup.data.planning import Capacity, make_plan
from monai_weaksup.data.propagation import propagate_labels
from monai_weaksup.data.unannotated import unannotated_cases

__all__ = [
    "UNLABELLED",
    "AnnotationSource",
    "Capacity",
    "Case",
    "Classes",
    "DatasetSpec",
    "Plan",
    "TrainingBatches",
    "load_dataset",
    "make_plan",
    "propagate_labels",
    "unannotated_cases",
]
