from .cases import AnnotationSource, Case
from .dataset.load import DatasetSpec, load_dataset
from .planning.rules import Capacity, make_plan
from .planning.unannotated import unannotated_cases
from .propagation.from_strokes import propagate_labels
from .sampling.batches import TrainingBatches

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
