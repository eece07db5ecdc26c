"""What the methods can do with one scan: fit a classifier to it, and refine the logits."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from monai_weaksup.data.grids import bounding_box
from monai_weaksup.inference.adaptation.scan import within
from monai_weaksup.inference.few_shot.features import Features, Head
from monai_weaksup.inference.few_shot.network import BACKGROUND_PROTOTYPES
from monai_weaksup.losses import Context, Objective
from monai_weaksup.ops import LocalAffinity, mean_field


@dataclass(frozen=True)
class QueryRule:
    """How the logits of a scan are refined. Lengths are in voxels of its finest axis.

    Attributes:
        samples: The random voxels that stand for the scan in every mean.
        reach: How far neighbours vote.
        margin: How far around the foreground they do.
        sigma_intensity: How much a voting neighbour may differ.
        most_shift: The log-odds that may go to a usual volume. What is clearly shrunken or enlarged stays so.
        shift_steps: The iterations that find this shift.
        trace: A class with under this share of its smallest usual volume is absent.
        hopeless: A class that trails by these log-odds cannot be brought to win.
        distinct_log_odds: A class whose prototype has less overlaps the background, and has no look-alikes.
        faint_share: A find is a look-alike if its median is under this share of the prototype's log-odds.
        convincing_share: Of such a find only the voxels above this share are kept.
    """

    samples: int = 2**13
    reach: float = 2.0
    margin: int = 4
    sigma_intensity: float = 0.5
    most_shift: float = 4.0
    shift_steps: int = 30
    trace: float = 0.2
    hopeless: float = 20.0
    distinct_log_odds: float = 20.0
    faint_share: float = 0.25
    convincing_share: float = 0.5


_RULE = QueryRule()


@dataclass(frozen=True)
class Query(Features):
    """A scan to segment.

    Attributes:
        spacing: Its voxel size in mm.
        expected: Whether each foreground class is taken to be there, `(K - 1,)`. By default all are.
    """

    spacing: Sequence[float]
    expected: Tensor | bool = True

    def expecting(self, logits: Tensor) -> Query:
        """Return this scan with no least volume for the classes of which `logits` show only traces."""
        labels = self.plan.classes.most_likely(_contested(logits), axis=0)
        found = labels.bincount(minlength=logits.shape[1])[1:]
        least = self.usual_voxels[:, 0]
        return replace(self, expected=found.to(least) >= _RULE.trace * least)

    @cached_property
    def embedded(self) -> Tensor:
        """Embedded features at random voxels, `(N, E)`. They stand for the scan in every mean."""
        places = torch.rand(_RULE.samples, 3, generator=torch.Generator().manual_seed(0))
        features = self.at((places * torch.tensor(self.image.shape[2:])).floor()).to(self.image.device)
        return features @ self.network.projection + self.network.offset

    @cached_property
    def sample(self) -> Tensor:
        """The same at unit length."""
        return F.normalize(self.embedded)

    @property
    def expected_shares(self) -> Tensor:
        """The mixture's share of the scan per foreground class, put into its usual range, `(K - 1,)`."""
        low, high = (self.usual_voxels / self.image[0, 0].numel()).T
        probabilities = self.plan.classes.activate(self.network.classify(self.embedded), axis=1)
        return probabilities.mean(0)[1:].clamp(low, high).clamp(max=1)

    @property
    def support(self) -> tuple[Tensor, Tensor]:
        """The centroids of the annotated voxels, `(S, E)`, and their shares in their classes, `(S, K)`."""
        return self.network.centroids.flatten(0, 1), torch.block_diag(*self.network.centroid_shares).T

    @property
    def class_means(self) -> Tensor:
        """The mean unit-length feature of each class in the annotated scans, `(K, E)`."""
        centroids, shares = self.support
        return F.normalize(shares.T, p=1) @ centroids

    @property
    def usual_voxels(self) -> Tensor:
        """The usual range of each foreground class's volume, in this scan's voxels, `(K - 1, 2)`."""
        voxels = self.network.volume_ml * 1000 / float(np.prod(self.spacing))
        voxels[~torch.as_tensor(self.expected).expand(len(voxels)), 0] = 0
        return voxels

    def mixture_logits(self) -> Tensor:
        """Return the mixture's logits `(1, K, X, Y, Z)`, lowered for each class that found a look-alike.

        The mixture gives each voxel to the nearest prototype, however far that is. In a scan without the
        structure it may thus find other tissue, with far lower odds than the class's prototype has.
        """
        logits = self.logits(self.network.classify)
        labels = self.plan.classes.most_likely(logits[0], axis=0)
        prototypes = self.network.classify(self.network.prototypes[BACKGROUND_PROTOTYPES:])
        for channel, prototype in enumerate(prototypes, start=1):
            usual = float(prototype[channel] - prototype[0])
            found = (logits[0, channel] - logits[0, 0])[labels == channel]
            if usual > _RULE.distinct_log_odds and len(found) and found.median() < _RULE.faint_share * usual:
                logits[0, channel] -= _RULE.convincing_share * usual
        return logits

    def unit_logits(self, head: Head) -> Tensor:
        """Return what `head` makes of every voxel's unit-length feature, `(1, K, X, Y, Z)`."""
        return self.logits(lambda embedded: head(F.normalize(embedded, dim=-1)))

    def descend(
        self,
        head: Head,
        optimizer: torch.optim.Optimizer,
        objective: Objective,
        *,
        steps: int,
        shares: Tensor | None = None,
    ) -> None:
        """Minimise an objective whose target is the support, and whose mask is the scan's sample.

        Args:
            head: Classifies unit-length features.
            optimizer: Holds its parameters.
            objective: Sees a row of the support's centroids and the sample, as voxels of 1 mm.
            steps: The number of steps.
            shares: The classes' expected shares of the scan, `(K,)`. The background's is ignored.
        """
        centroids, weights = self.support
        points, target = (
            torch.cat([centroids, self.sample]),
            _as_row(F.pad(weights, (0, 0, 0, _RULE.samples))),
        )
        mask = _as_row(torch.arange(len(points), device=points.device)[:, None] >= len(centroids))
        bounds = None if shares is None else {"volume": shares[:, None].expand(-1, 2) * _RULE.samples / 1000}
        for _ in range(steps):
            with torch.enable_grad():
                loss, _ = objective(Context(_as_row(head(points)), target=target, mask=mask, bounds=bounds))
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()

    def smooth(self, logits: Tensor, strength: float) -> Tensor:
        """Let similar neighbours vote, in place: `logits + strength W mean_field(W, logits)`."""
        if box := bounding_box((logits[0, 1:].amax(0) > logits[0, 0]).cpu().numpy(), margin=_RULE.margin):
            part, reach_mm = logits[within(box)], _RULE.reach * min(self.spacing)
            affinity = LocalAffinity(
                self.image[within(box)].to(part.device),
                spacing=self.spacing,
                radius_mm=reach_mm,
                sigma_mm=reach_mm,
                sigma_intensity=_RULE.sigma_intensity,
            )
            part += strength * affinity(mean_field(affinity, part, strength=strength))
        return logits

    def match_volumes(self, logits: Tensor) -> Tensor:
        """Shift each class's logits, in place and by a bounded amount, until its volume is a usual one."""
        scores = _contested(logits)
        (low, high), shift = self.usual_voxels.to(scores).T, scores.new_zeros(len(scores))
        for _ in range(_RULE.shift_steps):
            voxels = self.plan.classes.activate(scores + shift[:, None], axis=0)[1:].sum(1).clamp(min=1e-6)
            shift[1:] = (shift[1:] + (voxels.clamp(low, high) / voxels).log()).clamp(
                -_RULE.most_shift, _RULE.most_shift
            )
        return logits.add_(shift[:, None, None, None])


def _contested(logits: Tensor) -> Tensor:
    """Return the logits `(K, N)` of the voxels that a foreground class could win."""
    return logits[0, :, logits[0, 1:].amax(0) > logits[0, 0] - _RULE.hopeless].float()


def _as_row(values: Tensor) -> Tensor:
    """Turn `(N, K)` into an image of one row, `(1, K, 1, N)`."""
    return values.T.contiguous()[None, :, None]
