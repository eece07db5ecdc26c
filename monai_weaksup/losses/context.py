"""What loss terms read, and the base class through which they read it."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from torch import Tensor, nn

T = TypeVar("T")


@dataclass
class Context:
    """One batch as the terms of an `Objective` see it. Each term reads only the fields that it needs.

    Attributes:
        logits: Network output, `(B, K, *spatial)`, with two or three spatial axes.
        image: The intensities that guide pairwise terms, `(B, C, *spatial)`.
        target: Annotations: class indices `(B, 1, *spatial)`, where -1 is unlabelled, or
            probabilities `(B, K, *spatial)`, where all zeros is unlabelled.
        propagated: Class indices that the annotations imply, `(B, 1, *spatial)`, and -1 where they
            imply nothing. Its zeros are the implied background.
        unknown: True for each class that was left out of an item's annotation, `(B, K)`. Such a class
            may be anywhere that is not annotated.
        mask: True inside the scan and false on padding, `(B, 1, *spatial)`. None means all inside.
        spacing: Voxel size in mm per spatial axis.
        progress: The share of the run that is done, from 0 to 1. Schedules read it.
    """

    logits: Tensor
    image: Tensor | None = None
    target: Tensor | None = None
    propagated: Tensor | None = None
    unknown: Tensor | None = None
    mask: Tensor | None = None
    spacing: Sequence[float] | None = None
    progress: float = 1.0
    # Not `cached_property`, whose lock before Python 3.12 splits the graph of `torch.compile`.
    _cache: dict[str, Tensor] = field(default_factory=dict, init=False, repr=False)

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

    def with_target(self, target: Tensor) -> Context:
        """Return a copy with another target, which shares this context's softmax."""
        other = copy.copy(self)
        other.target = target
        return other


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


def at_least_single(tensor: Tensor) -> Tensor:
    """Widen half precision, whose sums overflow or round, and leave double precision alone."""
    return tensor.float() if tensor.element_size() < 4 else tensor
