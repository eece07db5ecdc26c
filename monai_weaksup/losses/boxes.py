"""Training from bounding boxes."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from monai_weaksup.losses.context import Boxes, Context, Term
from monai_weaksup.losses.penalties import Penalty, QuadraticPenalty, penalise
from monai_weaksup.ops.boxes import BoxOnGrid, holds_box, place_box
from monai_weaksup.ops.gradient import with_gradient
from monai_weaksup.ops.transfer import send

_THINNEST_SLAB = 3  # In voxels, which allows for rotation and for a box that is slightly loose.
_MOST_SLABS = 8
_NEGLIGIBLE = -50.0  # The logarithm of a share that changes no sum.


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
        boxes = context.boxes
        if boxes is None or not len(boxes.item):
            return context.zero
        logs = context.log_probabilities
        mask = torch.ones_like(logs[:, :1], dtype=torch.bool) if context.mask is None else context.mask.bool()
        owners = list(zip(boxes.item.tolist(), boxes.channel.tolist(), strict=True))
        affines, shape = boxes.affine.numpy(force=True), logs.shape[2:]
        placed = [place_box(affine, shape, logs.device) for affine in affines]
        cover = torch.ones_like(logs, dtype=torch.int16)
        for owner in set(owners):
            cover[owner].zero_()
        for owner, box in zip(owners, placed, strict=True):
            cover[owner][box.window] += box.inside
        allowed, shares = _log_sum(logs, cover.clamp(max=1), dim=1)
        weights = mask / -mask.count_nonzero().clamp(min=1).to(logs.dtype)
        total = with_gradient((weights * allowed).sum(), logs, shares.mul_(weights))

        # Unlike an index per box, `unbind` makes only one gradient of the full size.
        maps = logs.flatten(0, 1).unbind()
        for (item, channel), box, affine, fill in zip(
            owners, placed, affines, boxes.fill.tolist(), strict=True
        ):
            if box.inside.numel():
                box = box._replace(inside=box.inside & mask[item, 0][box.window])
                is_whole = holds_box(affine, shape)
                is_alone = (cover[item, channel][box.window] * box.inside).max() <= 1
                values = maps[item * logs.shape[1] + channel][box.window]
                cost = self._fill(values, box, affine, fill, is_whole, is_alone, context.progress)
                if is_whole:
                    cost = cost + self._tightness(values, box, affine, context.progress)
                total = total + cost / len(owners)
        return total

    def _fill(
        self,
        logs: Tensor,
        box: BoxOnGrid,
        affine: np.ndarray,
        fill: list[float],
        is_whole: bool,
        is_alone: Tensor,
        progress: float,
    ) -> Tensor:
        """Each bound divides by the count that favours it: the voxels seen, or the box's volume."""
        (low, high), (mass, shares) = fill, _log_sum(logs.flatten(), box.inside.flatten(), dim=0)
        mass = with_gradient(mass[0], logs, shares.view(logs.shape))
        seen, volume = box.inside.count_nonzero().to(logs.dtype), abs(float(np.linalg.det(affine)))
        least, most = low * seen.clamp(max=volume), high * seen.clamp(min=volume)
        z = torch.stack([least.clamp(min=1e-9).log() - mass, mass - most.log()])
        applies = torch.stack([(seen > 0) & (is_whole and low > 0), (seen > 0) & is_alone & (high < 1)])
        return penalise(self.penalty, z, applies, progress)

    def _tightness(self, logs: Tensor, box: BoxOnGrid, affine: np.ndarray, progress: float) -> Tensor:
        counts = (np.linalg.norm(affine[:-1, :-1], axis=0) // _THINNEST_SLAB).clip(1, _MOST_SLABS)
        count = send(counts[:, None, None], logs.device, torch.float32)
        slab = (box.position.flatten(2) * count).clamp(min=0).minimum(count - 1).long()
        values = logs.where(box.inside, -torch.inf).flatten(1).expand_as(slab)
        # Plane by plane, or all of a GPU's threads would compete for a few numbers.
        peaks = logs.new_full((*slab.shape[:2], _MOST_SLABS), -torch.inf)
        peak = peaks.scatter_reduce(2, slab, values, "amax").amax(1)
        # A slab beyond the scan, or beyond its axis's count, has no voxels and so no peak.
        return penalise(self.penalty, math.log(0.5) - peak, peak.isfinite(), progress) / float(counts.sum())


@torch.no_grad()
def _log_sum(logs: Tensor, counted: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Return the `logsumexp` of the counted values, and its gradient. It avoids slow underflow."""
    counted = counted.to(logs.dtype)
    logs = logs.add(counted - 1, alpha=torch.finfo(logs.dtype).max / 2)
    highest = logs.amax(dim, keepdim=True)
    shares = logs.sub_(highest).clamp_(min=_NEGLIGIBLE).exp_().mul_(counted)
    total = shares.sum(dim, keepdim=True).clamp_(min=1)
    return highest + total.log(), shares.div_(total)
