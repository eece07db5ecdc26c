"""Which annotations a network disagrees with far more than with the others."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from monai_weaksup.ops.mixture import upper_posterior

FEWEST_CASES = 10
"""How many annotations of a class, and of one kind, it takes to know what is usual."""

_DEVIATIONS = 3
_MASK_MARGIN, _STROKE_MARGIN = 0.1, 0.3  # One doubtful stroke is a large share of a few annotated voxels.
_LOSS_FLOOR = 0.05  # Keeps the logarithm from spreading out the losses that are nearly zero.
_HOPELESS = 1.5  # Times the bar. Worse losses would take a Gaussian for themselves, and hide the milder ones.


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

    A mixture finds two groups in clean data too. So a suspect's loss must also be three standard deviations
    above the usual one on the log scale, and exceed it by 0.1 for a full mask or 0.3 for strokes. The two
    kinds are judged apart, since strokes are far easier to agree with.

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
        for group, margin in ((masks, _MASK_MARGIN), (strokes, _STROKE_MARGIN)):
            if len(cases := np.flatnonzero(group)) < FEWEST_CASES:
                continue
            sizes, errors = np.stack([drawn + found, drawn + found - 2 * both])[:, cases] / patches[cases]
            # Small structures have a poor Dice however well they are drawn.
            losses = errors / np.maximum(sizes, np.median(sizes) / 2)
            usual, bar = _limits(losses[losses <= _limits(losses, margin)[1]], margin)
            posterior = upper_posterior(np.log(losses.clip(max=_HOPELESS * bar) + _LOSS_FLOOR))
            suspects += [
                Suspect(int(cases[i]), channel, float(losses[i]), usual, float(posterior[i]))
                for i in np.flatnonzero((posterior > 0.5) & (losses > bar))
            ]
    return sorted(suspects, key=lambda suspect: -suspect.loss)


def _limits(losses: np.ndarray, margin: float) -> tuple[float, float]:
    """Return the usual loss, and the highest that is not remarkable.

    The spread is that of the better half, in which mistakes are rare.
    """
    good, usual = np.quantile(losses, [0.16, 0.5]) + _LOSS_FLOOR
    bar = max(usual * (usual / good) ** _DEVIATIONS, usual + margin)
    return float(usual - _LOSS_FLOOR), float(bar - _LOSS_FLOOR)
