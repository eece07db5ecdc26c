"""Affinity filters, the solvers on them, and distances: tensors in, tensors out."""

from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.devices import choose_device, place_network
from monai_weaksup.ops.geodesic import geodesic_distance
from monai_weaksup.ops.local import LocalAffinity
from monai_weaksup.ops.long_range import LongRangeAffinity
from monai_weaksup.ops.mean_field import mean_field
from monai_weaksup.ops.moments import Moments, soft_moments
from monai_weaksup.ops.potts import laplacian_energy, potts_energy
from monai_weaksup.ops.random_walker import random_walker
from monai_weaksup.ops.surface import surface_area

__all__ = [
    "Affinity",
    "LocalAffinity",
    "LongRangeAffinity",
    "Moments",
    "choose_device",
    "geodesic_distance",
    "laplacian_energy",
    "mean_field",
    "place_network",
    "potts_energy",
    "random_walker",
    "soft_moments",
    "surface_area",
]
