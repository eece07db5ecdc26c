"""The volumes of predicted classes, and whether they are plausible."""

from monai_weaksup.inference.flags import flag_volumes, measure_volumes

__all__ = ["flag_volumes", "measure_volumes"]
