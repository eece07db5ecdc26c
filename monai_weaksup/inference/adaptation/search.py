"""The search for the variant of a model that best suits one scan, or all of a site's."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from monai_weaksup.inference.adaptation.corrections import correct_input
from monai_weaksup.inference.adaptation.guard import Expectations, Guard
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.settings import GUARD, REGION, SEARCH, Limits
from monai_weaksup.inference.adaptation.views import Ensemble
from monai_weaksup.io.alignment import Crop


@dataclass(frozen=True)
class Variant:
    """A network and the corrections to run it with.

    Attributes:
        network: The source network itself, or a changed copy.
        corrections: Keys of `CORRECTIONS`.
        changes: What was done to the network, as phrases.
        quantiles: Those of the training scans' intensities, `(C, Q)`, if they are known.
    """

    network: nn.Module
    corrections: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    quantiles: Tensor | None = None

    def adding(self, correction: str) -> Variant:
        """Return this variant with one more correction."""
        return replace(self, corrections=tuple(dict.fromkeys([*self.corrections, correction])))


@dataclass(frozen=True)
class RegionOfInterest:
    """The part of a scan around its unadapted prediction, which bounds the cost of adapting to it.

    Attributes:
        scan: That part, in which the classes that were not found are ruled out.
        box: Where it lies.
        whole: True for each foreground class that was found, and that lies inside it.
    """

    scan: Scan
    box: Crop
    whole: Tensor

    @classmethod
    def of(cls, scan: Scan, guard: Guard) -> RegionOfInterest:
        """Return the region of a scan in which something was found."""
        voxels, box = guard.labels.voxels, scan.region_around(guard.labels.foreground)
        absent = nn.functional.pad(voxels.view(len(guard.labels.indices), -1) == 0, (1, 0))
        whole = guard.is_found & (guard.crop(box).labels.voxels >= REGION.whole_share * voxels)
        return cls(replace(scan.crop(box), absent=absent), box, whole)


@dataclass(frozen=True)
class Candidate:
    """A variant, and what it makes of each scan."""

    variant: Variant
    ensembles: Sequence[Ensemble]


class Search:
    """Keeps the best variant so far, and lets another take its place only if no scan's guard objects.

    Args:
        regions: A part of each scan.
        start: The unadapted variant.
        expected: What is known of the classes.
        keep_structure: Whether changed networks must have the same parameters as the source's.

    Attributes:
        first: The unadapted candidate.
        best: The one that was accepted last.
        objection: The guard's latest objection, if it has made any.
    """

    def __init__(
        self,
        regions: Sequence[RegionOfInterest],
        start: Variant,
        expected: Expectations,
        *,
        keep_structure: bool = False,
    ) -> None:
        self.regions, self.expected, self.keep_structure = regions, expected, keep_structure
        self.first = self.best = self.assess(start)
        self.objection: str | None = None
        self._guards = self.guards(GUARD.lenient)
        self._found = torch.stack([guard.is_found for guard in self._guards])

    def scans(self, variant: Variant) -> list[Scan]:
        """Return the scans as the variant's network is to see them."""
        return [correct_input(each.scan, variant.corrections, variant.quantiles) for each in self.regions]

    def assess(self, variant: Variant) -> Candidate:
        """Run a variant on views of every scan."""
        return Candidate(variant, [Ensemble.of(scan, variant.network) for scan in self.scans(variant)])

    def guards(self, limits: Limits = GUARD.strict) -> list[Guard]:
        """Return a guard for each scan that keeps predictions near those of the best candidate."""
        return [
            Guard(self.expected, region.scan.voxel_ml, ensemble.labels, ensemble.stability, limits)
            for region, ensemble in zip(self.regions, self.best.ensembles, strict=True)
        ]

    def offer(self, candidate: Candidate, stricter: Sequence[Guard] = ()) -> bool:
        """Make a candidate the best unless a guard objects, its own or a `stricter` one, and say if it is."""
        ensembles = itertools.cycle(candidate.ensembles)
        for guard, ensemble in zip([*self._guards, *stricter], ensembles, strict=False):
            if objection := guard.objection(ensemble.labels, ensemble.stability):
                self.objection = objection
                return False
        self.best = candidate
        return True

    def add_untried(self, correction: str) -> None:
        """Give the best variant a correction of its output, which is guarded each time that it is applied."""
        self.best = replace(self.best, variant=self.best.variant.adding(correction))

    def stability(self, candidate: Candidate) -> float:
        """Return the mean Dice between views, over the scans and the classes found in them."""
        return self._mean([ensemble.stability for ensemble in candidate.ensembles])

    def consensus(self, candidate: Candidate) -> float:
        """Return the mean consensus, likewise."""
        return self._mean([ensemble.consensus for ensemble in candidate.ensembles])

    @property
    def usual_stability(self) -> float:
        """The stability that the network has on scans that it knows."""
        return self._mean([self.expected.stability] * len(self.regions))

    @property
    def instability(self) -> float:
        """How much the best candidate changes between views, as a multiple of the usual change."""
        return (1 - self.stability(self.best)) / max(1 - self.usual_stability, 1e-3)

    @property
    def is_stable(self) -> bool:
        """Whether the best candidate is about as stable as the network is on scans that it knows."""
        return self.instability <= SEARCH.stable_up_to

    def _mean(self, values: list[Tensor]) -> float:
        return float(torch.stack(values)[self._found].mean().nan_to_num(0))
