"""Affinity filters and the solvers on them: tensors in, tensors out."""

from monai_weaksup.ops.affinity import Affinity
from monai_weaksup.ops.local import LocalAffinity
from monai_weaksup.ops.mean_field import mean_field
from monai_weaksup.ops.potts import laplacian_energy, potts_energy

__all__ = ["Affinity", "LocalAffinity", "laplacian_energy", "mean_field", "potts_energy"]
