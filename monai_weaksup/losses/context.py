"""What loss terms read, and the base class through which they read it."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from monai_weaksup.ops.moments import Moments, soft_moments
from monai_weaksup.ops.precision import at_least_single

T = TypeVar("T")


class Boxes(NamedTuple):
    """The `M` boxes of a batch, including those that lie outside their item.

    Attributes:
        item: The index in the batch of each, `(M,)`.
        channel: Its class, `(M,)`.
        affine: The matrix that maps the cube from 0 to 1 onto it, in voxel indices, `(M, D + 1, D + 1)`.
        fill: The least and greatest share of it that the class fills, `(M, 2)`.
    """

    item: Tensor
    channel: Tensor
    affine: Tensor
    fill: Tensor

    @classmethod
    def from_corners(
        cls,
        *,
        item: Sequence[int] | Tensor,
        channel: Sequence[int] | Tensor,
        start: Sequence[Sequence[int]] | Tensor,
        stop: Sequence[Sequence[int]] | Tensor,
        fill: tuple[float, float] = (0.0, 1.0),
    ) -> Boxes:
        """Return upright boxes from their first voxels and, as in a slice, the voxels past their last."""
        first, past = (torch.as_tensor(corner, dtype=torch.float64, device="cpu") for corner in (start, stop))
        affine = nn.functional.pad(past - first, (0, 1), value=1).diag_embed()
        affine[:, :-1, -1] = first - 0.5
        return cls(
            torch.as_tensor(item), torch.as_tensor(channel), affine, torch.tensor([fill] * len(affine))
        )


@dataclass
class Context:
    """One batch as the terms of an `Objective` see it. Each term reads only the fields that it needs.

    Attributes:
        logits: Network output, `(B, K, *spatial)`, with two or three spatial axes.
        image: The intensities that guide pairwise terms, `(B, C, *spatial)`.
        target: Annotations: class indices `(B, 1, *spatial)`, where -1 is unlabelled, or
            probabilities `(B, K, *spatial)`, where all zeros is unlabelled.
        propagated: Class indices that were propagated from the annotations, `(B, 1, *spatial)`, and -1
            where they do not reach.
        unknown: True for each class that was left out of an item's annotation, `(B, K)`. Such a class
            may be anywhere that is not annotated.
        mask: True inside the scan and false on padding, `(B, 1, *spatial)`. None means all inside.
        spacing: Voxel size in mm per spatial axis.
        progress: The share of the run that is done, from 0 to 1. Schedules read it.
        trust: The weight, from 0 to 1, that each item's `propagated` keeps late in the run, `(B,)`.
        affine: Each item's matrix from voxel indices to the mm in which bounds are stated,
            `(B, D + 1, D + 1)`. None uses `spacing`, with the first voxel's centre at 0.
        bounds: The lowest and highest values of descriptors by name, and infinities where there is no
            bound: `(B, K, n, 2)`, or `(K, 2)` for one number that is the same for all items.
        whole: True for each class that an item is sure to hold all of, `(B, K)`.
        boxes: Bounding boxes. Keep them on the CPU, which works out their geometry.
        undrawn: True for each `unknown` class that may even lie under annotated background, `(B, K)`, such
            as an organ that a full mask leaves out.
    """

    logits: Tensor
    image: Tensor | None = None
    target: Tensor | None = None
    propagated: Tensor | None = None
    unknown: Tensor | None = None
    mask: Tensor | None = None
    spacing: Sequence[float] | None = None
    progress: float = 1.0
    trust: Tensor | None = None
    affine: Tensor | None = None
    bounds: Mapping[str, Tensor] | None = None
    whole: Tensor | None = None
    boxes: Boxes | None = None
    undrawn: Tensor | None = None
    # Not `cached_property`, whose lock before Python 3.12 splits the graph of `torch.compile`.
    _cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    @property
    def probabilities(self) -> Tensor:
        """The softmax in at least single precision, computed once for all terms."""
        if "softmax" not in self._cache:
            self._cache["softmax"] = at_least_single(self.logits).softmax(1)
        return self._cache["softmax"]

    @property
    def log_probabilities(self) -> Tensor:
        """The log-softmax in at least single precision, computed once for all terms."""
        if "log_softmax" not in self._cache:
            self._cache["log_softmax"] = at_least_single(self.logits).log_softmax(1)
        return self._cache["log_softmax"]

    @property
    def moments(self) -> Moments:
        """The moments of the probabilities inside the mask, computed once for all terms."""
        if "moments" not in self._cache:
            self._cache["moments"] = soft_moments(
                self.probabilities, spacing=self.spacing, affine=self.affine, mask=self.mask
            )
        return self._cache["moments"]

    @property
    def zero(self) -> Tensor:
        """A loss of zero that has a gradient."""
        if "zero" not in self._cache:  # Each costs a gradient of the full size.
            self._cache["zero"] = self.logits[:0].sum().float()
        return self._cache["zero"]

    def with_target(self, target: Tensor) -> Context:
        """Return a copy with another target, which shares this context's softmax."""
        other = copy.copy(self)
        other.target = target
        return other

    def marginal(self, labels: Tensor, left_out: Tensor | None) -> Context:
        """Return a context with `labels` as its target, in which left-out classes count for other labels.

        This is the marginal loss of Shi et al. (2021): a voxel's probabilities of the classes that are true
        in `left_out`, `(B, K)`, are added to that of its label. Where somebody drew a structure they go to
        the background instead, or a left-out class could take that structure's place for good.
        """
        if left_out is None:
            other = self.with_target(labels)
            other.undrawn = None
            return other
        logs = self.log_probabilities
        left_out = left_out.bool().view(*logs.shape[:2], *[1] * (logs.ndim - 2))
        receiver = labels.long().clamp(min=0)
        if self.target is not None and self.target.shape[1] == 1:
            receiver = receiver.masked_fill(self.target > 0, 0)
        named = torch.zeros_like(logs, dtype=torch.bool).scatter_(1, receiver, True)
        never = torch.finfo(logs.dtype).min / 2  # Not -inf, whose products with zero would be NaN.
        pooled = logs.masked_fill(~(named | left_out), never).logsumexp(1, keepdim=True)
        return Context(torch.where(named, pooled, logs.masked_fill(left_out, never)), target=labels)


class Term(nn.Module, ABC):
    """A loss that works alone, through `forward(logits, ...)`, and in an `Objective`, through `evaluate`."""

    @abstractmethod
    def evaluate(self, context: Context) -> Tensor:
        """Return the loss on `context` as a scalar."""

    def require(self, value: T | None, name: str) -> T:
        """Return a field of the context, or say that this term cannot do without it."""
        if value is None:
            raise ValueError(f"{type(self).__name__} needs `{name}`, but none was given.")
        return value
