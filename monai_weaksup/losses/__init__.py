"""Loss terms that take logits first and work in any training loop, and the `Objective` that sums them."""

from monai_weaksup.losses.boxes import BoxLoss
from monai_weaksup.losses.consistency import ConsistencyLoss, PseudoLabeller
from monai_weaksup.losses.constraints import ConstraintLoss
from monai_weaksup.losses.context import Boxes, Context, Term
from monai_weaksup.losses.descriptors import DESCRIPTORS, Descriptor
from monai_weaksup.losses.entropy import BalancedEntropyLoss, ClassRatioLoss, EntropyLoss
from monai_weaksup.losses.gated_crf import GatedCRFLoss, LaplacianLoss
from monai_weaksup.losses.long_range import DenseCRFLoss, KernelCutLoss, NormalizedCutLoss
from monai_weaksup.losses.objective import Objective, Ramp, Schedule
from monai_weaksup.losses.pairwise import PairwiseLoss
from monai_weaksup.losses.partial import PartialCrossEntropyLoss, PartialDiceLoss
from monai_weaksup.losses.penalties import LogBarrier, Penalty, QuadraticPenalty
from monai_weaksup.losses.propagated import ImpliedBackgroundLoss, PropagatedLabelLoss
from monai_weaksup.losses.self_labelling import SelfLabellingLoss

__all__ = [
    "DESCRIPTORS",
    "BalancedEntropyLoss",
    "BoxLoss",
    "Boxes",
    "ClassRatioLoss",
    "ConsistencyLoss",
    "ConstraintLoss",
    "Context",
    "DenseCRFLoss",
    "Descriptor",
    "EntropyLoss",
    "GatedCRFLoss",
    "ImpliedBackgroundLoss",
    "KernelCutLoss",
    "LaplacianLoss",
    "LogBarrier",
    "NormalizedCutLoss",
    "Objective",
    "PairwiseLoss",
    "PartialCrossEntropyLoss",
    "PartialDiceLoss",
    "Penalty",
    "PropagatedLabelLoss",
    "PseudoLabeller",
    "QuadraticPenalty",
    "Ramp",
    "Schedule",
    "SelfLabellingLoss",
    "Term",
]
