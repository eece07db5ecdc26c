"""What a network makes of a scan over several views, and how well the views agree."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.views import View


@dataclass(frozen=True)
class Labels:
    """A hard prediction. Its `F` foreground classes are those of all items in turn.

    Attributes:
        indices: The most likely class of each voxel, `(B, X, Y, Z)`.
        classes: The classes per item, with the background.
    """

    indices: Tensor
    classes: int

    @classmethod
    def of(cls, logits: Tensor) -> Labels:
        """Return the labels of `(B, K, X, Y, Z)` logits."""
        classes = logits.shape[1]
        return cls(logits.max(1).indices.to(torch.uint8 if classes <= 256 else torch.int32), classes)

    @property
    def foreground(self) -> Tensor:
        """Where any class is, `(X, Y, Z)`."""
        return self.indices.amax(0) > 0

    @cached_property
    def voxels(self) -> Tensor:
        """The size of each foreground class, `(F,)`."""
        counts = [item.flatten().bincount(minlength=self.classes)[1:] for item in self.indices]
        return torch.cat(counts).cpu().float()

    def dice(self, other: Labels) -> Tensor:
        """Return the overlap per foreground class, which is 1 for a class that neither has."""
        both = Labels(self.indices * (self.indices == other.indices), self.classes)
        return (2 * both.voxels / (self.voxels + other.voxels)).nan_to_num(1)


@dataclass(frozen=True)
class Opinion:
    """A prediction averaged over views.

    Attributes:
        logits: The mean over the scan itself and its views.
        labels: The labels of the scan itself.
        stability: The mean Dice between the labels of two views, per foreground class.
        consensus: The Dice that the views' mean probabilities `p` expect of themselves, `sum p^2 / sum p`,
            per foreground class. Doubt within a view lowers it, and so does disagreement between views.
    """

    logits: Tensor
    labels: Labels
    stability: Tensor
    consensus: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, scan: Scan, network: nn.Module, *, views: int = 2) -> Opinion:
        """Run `network` on the scan and on that many views of it."""
        plain = scan.logits(network).contiguous()
        total, probabilities, labels = plain.clone(), plain.softmax(1), [Labels.of(plain)]
        for number in range(views):
            logits = View.draw(scan, number).logits(scan, network, plain)
            total += logits
            probabilities += logits.softmax(1)
            labels.append(Labels.of(logits))
        mean = probabilities[:, 1:].flatten(0, 1).flatten(1) / len(labels)
        return cls(
            total / len(labels),
            labels[0],
            torch.stack([a.dice(b) for a, b in itertools.combinations(labels, 2)]).mean(0),
            (mean.square().sum(1) / mean.sum(1)).nan_to_num(0).cpu(),
        )
