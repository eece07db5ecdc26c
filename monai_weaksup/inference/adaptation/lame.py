"""LAME on voxels: the network stays as it is, and its output is made to follow the image."""

from __future__ import annotations

from torch import Tensor

from monai_weaksup.data.grids import bounding_box
from monai_weaksup.inference.adaptation.guard import Guard
from monai_weaksup.inference.adaptation.opinion import Labels
from monai_weaksup.inference.adaptation.scan import Scan, within
from monai_weaksup.ops import LocalAffinity, mean_field

_STRENGTH = 1.0
_REACH = 1.5  # In voxels of the finest axis: the nearest neighbours.


def apply_lame(scan: Scan, logits: Tensor, guard: Guard) -> str | None:
    """Let similar neighbours vote on `logits`, in place, or else return the guard's objection.

        logits <- logits + strength W q,      q = mean_field(W, logits)

    This is LAME (Boudiaf et al. 2022), with voxels for samples and intensities for features.
    """
    box = bounding_box(guard.labels.foreground.cpu().numpy(), margin=2) or ()
    unary = logits[within(box)].contiguous()
    image, reach_mm = scan.image[within(box)].to(unary), _REACH * min(scan.spacing)
    affinity = LocalAffinity(
        image.expand(len(unary), -1, -1, -1, -1),
        spacing=scan.spacing,
        radius_mm=reach_mm,
        sigma_mm=reach_mm,
        sigma_intensity=max(float(image.std()) / 2, 1e-6),
    )
    voted = unary + _STRENGTH * affinity(mean_field(affinity, unary, strength=_STRENGTH, iterations=1))
    objection = guard.crop(box).objection(Labels.of(voted))
    if objection is None:
        logits[within(box)] = voted
    return objection
