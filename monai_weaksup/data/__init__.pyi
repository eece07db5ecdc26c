from .batches import TrainingBatches
from .cases import UNLABELLED, AnnotationSource, Case, Classes
from .dataset_file import DatasetSpec, load_dataset
from .plan import Plan
from .planning import Capacity, make_plan
from .propagation import propagate_labels
from .unannotated import unannotated_cases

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
