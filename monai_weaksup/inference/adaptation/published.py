"""The published methods, for comparison with the default. Each offers its variants to a `Search`."""

from __future__ import annotations

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from monai_weaksup import losses
from monai_weaksup.data.grids import bounding_box
from monai_weaksup.inference.adaptation.fine_tuning import descend, stored_statistics, with_statistics
from monai_weaksup.inference.adaptation.guard import Guard
from monai_weaksup.inference.adaptation.scan import Labels, Scan, within
from monai_weaksup.inference.adaptation.search import Search
from monai_weaksup.ops import LocalAffinity, mean_field


def norm(search: Search) -> None:
    """Normalise by the scans' own statistics."""
    if not search.is_stable and stored_statistics(search.best.variant.network):
        search.offer(search.assess(with_statistics(search, search.best.variant, 1.0)), search.guards())


def tent(search: Search) -> None:
    """Minimise entropy (Wang et al. 2021)."""
    _minimise(search, "entropy minimisation", {"entropy": losses.EntropyLoss()})


def adami(search: Search) -> None:
    """Minimise entropy under a prior on the classes' shares (Bateson et al. 2022)."""
    _minimise(search, "entropy minimisation with a volume prior", _adami_terms())


def shape(search: Search) -> None:
    """Do as `adami`, and also bound the classes' moments (Bateson et al. 2022)."""
    terms = _adami_terms() | {"moments": losses.ConstraintLoss()}
    _minimise(search, "entropy minimisation with shape priors", terms, {"moments": 0.1})


def lame(search: Search) -> None:
    """Smooth each prediction along its image. A guard then judges every scan anew, so none is tried here."""
    search.add_untried("lame")


def apply_lame(scan: Scan, logits: Tensor, guard: Guard) -> str | None:
    """Let similar neighbours vote on `logits`, in place, or else return the guard's objection.

        logits <- logits + W q,      q = mean_field(W, logits)

    This is LAME (Boudiaf et al. 2022), with voxels for samples and intensities for features.
    """
    box = bounding_box(guard.labels.foreground.cpu().numpy(), margin=2) or ()
    unary = logits[within(box)].contiguous()
    image, reach_mm = scan.image[within(box)].to(unary), 1.5 * min(scan.spacing)  # The nearest neighbours.
    affinity = LocalAffinity(
        image.expand(len(unary), -1, -1, -1, -1),
        spacing=scan.spacing,
        radius_mm=reach_mm,
        sigma_mm=reach_mm,
        sigma_intensity=max(float(image.std()) / 2, 1e-6),
    )
    voted = unary + affinity(mean_field(affinity, unary, strength=1.0, iterations=1))
    objection = guard.crop(box).objection(Labels.of(voted))
    if objection is None:
        logits[within(box)] = voted
    return objection


def _adami_terms() -> dict[str, losses.Term]:
    return {"entropy": losses.BalancedEntropyLoss(), "ratio": losses.ClassRatioLoss()}


def _minimise(
    search: Search, name: str, terms: Mapping[str, losses.Term], weights: Mapping[str, float] | None = None
) -> None:
    def run(index: int, scan: Scan, network: nn.Module, step: int) -> losses.Context:
        logits = scan.logits(network).contiguous()
        ranges = {"volume": search.expected.volume_ml[:, None], "axes": search.expected.axes_mm}
        bounds = {key: _as_bounds(values, len(logits)).to(logits) for key, values in ranges.items()}
        whole = nn.functional.pad(search.regions[index].whole.view(len(logits), -1), (1, 0))
        return losses.Context(logits, spacing=scan.spacing, bounds=bounds, whole=whole.to(logits.device))

    if not search.is_stable:
        norm(search)
        descend(search, losses.Objective(terms, weights), name=name, rate=1e-3, rounds=2, steps=4, run=run)


def _as_bounds(ranges: Tensor, items: int) -> Tensor:
    """Arrange the foreground classes' ranges by item, each after a background that has no bound."""
    foreground = ranges.unflatten(0, (items, -1))
    return torch.cat([torch.tensor([0, torch.inf]).expand_as(foreground[:, :1]), foreground], 1)
