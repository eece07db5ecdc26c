"""What is decided before training and measured by it, and what a bundle must remember."""

from monai_weaksup.plan.label_space import BACKGROUND, MAX_LABEL_VALUE, UNLABELLED, LabelSpace
from monai_weaksup.plan.measured import Measured
from monai_weaksup.plan.network import NetworkSpec
from monai_weaksup.plan.plan import Plan, read_plan
from monai_weaksup.plan.preprocessing import Channel, Preprocessing
from monai_weaksup.plan.schedule import TrainingSchedule

__all__ = [
    "BACKGROUND",
    "MAX_LABEL_VALUE",
    "UNLABELLED",
    "Channel",
    "LabelSpace",
    "Measured",
    "NetworkSpec",
    "Plan",
    "Preprocessing",
    "TrainingSchedule",
    "read_plan",
]
