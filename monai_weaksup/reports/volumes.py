"""The volumes of predicted classes, and whether they are plausible."""

from collections.abc import Mapping

from monai_weaksup.data.plan import Plan
from monai_weaksup.inference.flags import _volumes, measure_volumes

__all__ = ["flag_volumes", "measure_volumes"]


def flag_volumes(volumes_ml: Mapping[str, float], plan: Plan) -> list[str]:
    """Return a sentence for each implausible volume."""
    return list(_volumes(volumes_ml, plan))
