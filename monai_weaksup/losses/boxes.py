"""Training from bounding boxes."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from monai_weaksup.losses.context import Boxes, Context, Term
from monai_weaksup.losses.penalties import Penalty, QuadraticPenalty, penalise
from monai_weaksup.ops.boxes import BoxOnGrid, holds_box, place_box

_THINNEST_SLAB = 3  # In voxels, which allows for rotation and for a box that is slightly loose.
_MOST_SLABS = 8


class BoxLoss(Term):
    """Keep each class inside its boxes, reaching across them and filling them (Kervadec et al. 2020).

        emptiness = -mean_i log sum_{k allowed at i} p_ik
        tightness = mean over slabs of penalty(log(0.5 / the slab's highest p))
        fill      = penalty(log(share / high)) + penalty(log(low / share))
        L         = emptiness + mean over boxes of (tightness + fill)

    A class with a box in an item is allowed only in its boxes, and any other class everywhere. Slabs cut
    a box across each of its own axes, so it may be rotated. Tightness and the least fill apply only to
    boxes that the item holds whole, and the greatest only to those that overlap no other of their class.

    Args:
        penalty: `QuadraticPenalty`, `LogBarrier` or a function like them.

    Example:
        >>> boxes = Boxes.from_corners(item=[0], channel=[1], start=[[4, 4]], stop=[[12, 20]])
        >>> BoxLoss()(torch.zeros(1, 2, 32, 32), boxes)
        tensor(0.6065)
    """

    def __init__(self, penalty: Penalty | None = None) -> None:
        super().__init__()
        self.penalty = penalty or QuadraticPenalty()

    def forward(
        self, logits: Tensor, boxes: Boxes, mask: Tensor | None = None, *, progress: float = 1.0
    ) -> Tensor:
        """Return the loss as a scalar. The arguments are those of `Context`."""
        return self.evaluate(Context(logits, mask=mask, boxes=boxes, progress=progress))

    def evaluate(self, context: Context) -> Tensor:
        boxes, logs = context.boxes, context.log_probabilities
        if boxes is None or not len(boxes.item):
            return context.zero
        mask = torch.ones_like(logs[:, :1], dtype=torch.bool) if context.mask is None else context.mask.bool()
        owners = list(zip(boxes.item.tolist(), boxes.channel.tolist(), strict=True))
        affines = boxes.affine.numpy(force=True)
        placed = [place_box(affine, logs.shape[2:], logs.device) for affine in affines]
        cover = torch.zeros_like(logs, dtype=torch.int16)
        boxed = torch.zeros(*logs.shape[:2], *[1] * (logs.ndim - 2), dtype=torch.bool, device=logs.device)
        for owner, box in zip(owners, placed, strict=True):
            cover[owner][box.window] += box.inside
            boxed[owner] = True
        allowed = logs.masked_fill(boxed & (cover == 0), -torch.inf).logsumexp(1, keepdim=True)
        total = -(allowed * mask).sum() / mask.count_nonzero().clamp(min=1)

        for owner, box, affine, fill in zip(owners, placed, affines, boxes.fill.tolist(), strict=True):
            box = box._replace(inside=box.inside & mask[owner[0], 0][box.window])
            if box.inside.any():
                is_whole = holds_box(affine, logs.shape[2:])
                is_alone = (cover[owner][box.window] * box.inside).max() <= 1
                values = logs[owner][box.window][box.inside]
                cost = self._fill(values, affine, fill, is_whole, is_alone, context.progress)
                if is_whole:
                    cost = cost + self._tightness(values, box, affine, context.progress)
                total = total + cost / len(owners)
        return total

    def _fill(
        self,
        logs: Tensor,
        affine: np.ndarray,
        fill: list[float],
        is_whole: bool,
        is_alone: Tensor,
        progress: float,
    ) -> Tensor:
        """Each bound divides by the count that favours it: the voxels seen, or the box's volume."""
        (low, high), mass = fill, logs.logsumexp(0)
        fewest, most = sorted([len(logs), abs(float(np.linalg.det(affine)))])
        z = torch.stack([math.log(max(low * fewest, 1e-9)) - mass, mass - math.log(high * most)])
        applies = torch.stack([is_alone.new_tensor(is_whole and low > 0), is_alone & (high < 1)])
        return penalise(self.penalty, z, applies, progress)

    def _tightness(self, logs: Tensor, box: BoxOnGrid, affine: np.ndarray, progress: float) -> Tensor:
        peaks = []
        for position, length in zip(box.position, np.linalg.norm(affine[:-1, :-1], axis=0), strict=True):
            count = int(np.clip(length // _THINNEST_SLAB, 1, _MOST_SLABS))
            slab = (position[box.inside] * count).long().clamp(0, count - 1)
            peaks.append(logs.new_full((count,), -torch.inf).scatter_reduce(0, slab, logs, "amax"))
        peak = torch.cat(peaks)  # A slab beyond the scan has no voxels, and so no peak.
        return penalise(self.penalty, math.log(0.5) - peak, peak.isfinite(), progress) / len(peak)
