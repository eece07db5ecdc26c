from .batches import TrainingBatches
from .cases import AnnotationSource, Case
from .dataset_file import DatasetSpec, load_dataset
from .planning import Capacity, make_plan
from .propagation import propagate_labels
from .unannotated import unannotated_cases

__all__ = [
    "AnnotationSource",
    "Capacity",
    "Case",
    "DatasetSpec",
    "TrainingBatches",
    "load_dataset",
    "make_plan",
    "propagate_labels",
    "unannotated_cases",
]
