"""Telling a structure from tissue that resembles it more than it resembles the annotated background."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor

from monai_weaksup.inference.few_shot.network import BACKGROUND_PROTOTYPES, PrototypeNetwork
from monai_weaksup.plan import LabelSpace


@dataclass(frozen=True)
class LookAlikes:
    """Judges what the mixture finds by its log-odds against the background, beside those of its prototype.

    The mixture gives each voxel to the nearest prototype, however far that is. In a scan without the
    structure it may thus find other tissue, with far lower odds than the annotated voxels have.

    Attributes:
        distinct_log_odds: A class whose prototype has less overlaps the background, so that true finds
            have low odds too. It is not judged.
        faint_share: A find is a look-alike if its median is under this share of the prototype's log-odds.
        convincing_share: Of such a find only the voxels above this share are kept.
    """

    distinct_log_odds: float = 20.0
    faint_share: float = 0.25
    convincing_share: float = 0.5

    def suppress(self, logits: Tensor, network: PrototypeNetwork) -> Tensor:
        """Lower the mixture's logits `(1, K, X, Y, Z)`, in place, for each class that found a look-alike."""
        labels = LabelSpace.most_likely(logits[0], axis=0)
        prototypes = network.classify(network.prototypes[BACKGROUND_PROTOTYPES:])
        for channel, prototype in enumerate(prototypes, start=1):
            usual = float(prototype[channel] - prototype[0])
            found = (logits[0, channel] - logits[0, 0])[labels == channel]
            if usual > self.distinct_log_odds and len(found) and found.median() < self.faint_share * usual:
                logits[0, channel] -= self.convincing_share * usual
        return logits
