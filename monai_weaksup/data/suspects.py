"""Which annotations a network disagrees with far more than with the others."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from monai_weaksup.ops.mixture import upper_posterior

FEWEST_CASES = 10
"""How many annotations of a class, and of one kind, it takes to know what is usual."""


@dataclass(frozen=True)
class SuspectRule:
    """The bar that a suspect's Dice loss must pass, since a mixture finds two groups in clean data too.

    Attributes:
        deviations: The bar is this many standard deviations above the usual loss, on the log scale.
        mask_margin: For a full mask it also exceeds the usual loss by this.
        stroke_margin: The same for strokes, where one doubtful stroke is a large share of the few voxels.
        loss_floor: Is added before the logarithm, which would spread out the losses that are nearly zero.
        hopeless: Losses are clipped at this many times the bar, or they would take a Gaussian for themselves.
    """

    deviations: float = 3
    mask_margin: float = 0.1
    stroke_margin: float = 0.3
    loss_floor: float = 0.05
    hopeless: float = 1.5


_RULE = SuspectRule()


class Suspect(NamedTuple):
    """One class in one case, whose annotation is probably wrong.

    Attributes:
        case: The case's index.
        channel: The class.
        loss: The Dice loss between annotation and network, on the annotated voxels.
        usual: The median loss of the annotations that it was compared with and that are trusted.
        probability: The mixture's posterior of the group with the higher loss.
    """

    case: int
    channel: int
    loss: float
    usual: float
    probability: float


def find_suspects(tally: np.ndarray, is_full_mask: np.ndarray) -> list[Suspect]:
    """Split each foreground class's annotations by a mixture of two Gaussians on their log loss.

    A suspect must also pass the bar of `SuspectRule`. Masks and strokes are judged apart, since strokes are
    far easier to agree with.

    Args:
        tally: `(cases, channels, 4)`, summed over patches: the voxels that are both annotated and predicted
            as the class, the annotated ones, the predicted ones, and the patches with any of them.
        is_full_mask: `(cases,)`. Only a full mask can be wrong in leaving a class out.

    Returns:
        The suspects, worst first.
    """
    suspects = []
    for channel in range(1, tally.shape[1]):
        both, drawn, found, patches = tally[:, channel].T
        masks, strokes = is_full_mask & (patches > 0), ~is_full_mask & (drawn > 0)
        for group, margin in ((masks, _RULE.mask_margin), (strokes, _RULE.stroke_margin)):
            if len(cases := np.flatnonzero(group)) < FEWEST_CASES:
                continue
            sizes, errors = np.stack([drawn + found, drawn + found - 2 * both])[:, cases] / patches[cases]
            # Small structures have a poor Dice however well they are drawn.
            losses = errors / np.maximum(sizes, np.median(sizes) / 2)
            usual, bar = _limits(losses[losses <= _limits(losses, margin)[1]], margin)
            posterior = upper_posterior(np.log(losses.clip(max=_RULE.hopeless * bar) + _RULE.loss_floor))
            suspects += [
                Suspect(int(cases[i]), channel, float(losses[i]), usual, float(posterior[i]))
                for i in np.flatnonzero((posterior > 0.5) & (losses > bar))
            ]
    return sorted(suspects, key=lambda suspect: -suspect.loss)


def _limits(losses: np.ndarray, margin: float) -> tuple[float, float]:
    """Return the usual loss, and the highest that is not remarkable.

    The spread is that of the better half, in which mistakes are rare.
    """
    good, usual = np.quantile(losses, [0.16, 0.5]) + _RULE.loss_floor
    bar = max(usual * (usual / good) ** _RULE.deviations, usual + margin)
    return float(usual - _RULE.loss_floor), float(bar - _RULE.loss_floor)
