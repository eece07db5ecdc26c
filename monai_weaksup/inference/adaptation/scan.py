"""One scan, the way in which a network is run on it, and the labels that come out."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from monai.utils import ensure_tuple_rep, fall_back_tuple
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from monai_weaksup.errors import InputError
from monai_weaksup.inference.adaptation.settings import REGION
from monai_weaksup.inference.inferer import VolumeInferer
from monai_weaksup.io.alignment import Crop
from monai_weaksup.plan import LabelSpace
from monai_weaksup.plan.preprocessing import thick_axis

_QUANTILES = np.linspace(0.01, 0.99, 17)
_SAMPLE_SIZE = 2**16
_RULED_OUT = -1e4  # Not minus infinity, which interpolation and entropy would turn into NaN.


class Pose(NamedTuple):
    """A new order for slices: their axis, whether it is reversed, and the quarter turns about it."""

    axis: int = 0
    reversed: bool = False
    turns: int = 0

    def apply(self, values: Tensor) -> Tensor:
        """Rearrange `(B, C, X, Y, Z)`."""
        values = values.flip(2 + self.axis) if self.reversed else values
        return values.rot90(self.turns, [2 + a for a in range(3) if a != self.axis]) if self.turns else values

    def undo(self, values: Tensor) -> Tensor:
        """Put `(B, C, X, Y, Z)` back."""
        return self._replace(turns=-self.turns).apply(values)


@dataclass(frozen=True)
class Scan:
    """A prepared scan, in the one form that all methods work on: three axes, and classes under a softmax.

    Attributes:
        image: The network's input, `(1, C, X, Y, Z)`.
        spacing: Voxel size in mm.
        inferer: Runs a network on an image, as MONAI's inferers do.
        sigmoid: Whether the network's `K` channels are independent. Its logits then become `K` items of
            two classes each, where they are otherwise one item of `K` classes.
        is_flat: Whether the network is 2D. The first of the three axes then has length 1.
        pose: How the scan is turned for the network. The logits are turned back.
        arguments: Further positional and keyword arguments for the inferer.
        absent: True for the classes that are ruled out, `(B, K)`.
        whole_quantiles: If this is a part of a scan, the `quantiles` of all of it.
    """

    image: Tensor
    spacing: Sequence[float]
    inferer: Callable[..., Tensor]
    sigmoid: bool = False
    is_flat: bool = False
    pose: Pose = field(default_factory=Pose)
    arguments: tuple[Sequence[Any], Mapping[str, Any]] = ((), {})
    absent: Tensor | None = None
    whole_quantiles: Tensor | None = None

    @property
    def quantiles(self) -> Tensor:
        """Evenly spaced quantiles of each channel of the whole scan, `(C, Q)`."""
        if self.whole_quantiles is not None:
            return self.whole_quantiles
        values = self.image[0].flatten(1)
        if values.shape[1] > _SAMPLE_SIZE:
            seeded = torch.Generator().manual_seed(0)
            values = values[:, torch.randint(values.shape[1], [_SAMPLE_SIZE], generator=seeded)]
        return torch.from_numpy(np.quantile(values.float().cpu().numpy(), _QUANTILES, axis=1).T).float()

    @property
    def voxel_ml(self) -> float:
        """The volume of one voxel."""
        return float(np.prod(self.spacing)) / 1000

    @property
    def thick_axis(self) -> int | None:
        """The axis that is too coarse to be mixed with the others, if there is one."""
        return thick_axis(self.spacing, self.image.shape[2:])

    def logits(self, network: nn.Module, image: Tensor | None = None) -> Tensor:
        """Return `(B, K, X, Y, Z)` logits for the scan, or for another image in its place."""
        image = self.pose.apply(self.image if image is None else image)
        predictor: Callable[..., Tensor] = network
        if torch.is_grad_enabled() and hasattr(self.inferer, "roi_size"):  # Keeps one window's activations.
            predictor = partial(checkpoint, network, use_reentrant=False)
        args, kwargs = self.arguments
        inputs = image[:, :, 0] if self.is_flat else image
        output = self.inferer(inputs, predictor, *args, **kwargs)
        if not isinstance(output, Tensor) or output.shape[2:] != inputs.shape[2:]:
            raise InputError(
                "Adaptation needs a network that returns one tensor of logits on its input's grid."
            )
        output = output.as_subclass(Tensor).float().reshape(1, -1, *image.shape[2:])
        output = self.pose.undo(output)
        if self.sigmoid:
            output = torch.stack([torch.zeros_like(output[0]), output[0]], 1)
        elif output.shape[1] == 1:
            raise InputError("A network with one output channel needs `sigmoid=True`.")
        if self.absent is not None and self.absent.any():
            output = output.masked_fill(self.absent[..., None, None, None].to(output.device), _RULED_OUT)
        return output

    def as_output(self, logits: Tensor) -> Tensor:
        """Turn `logits` back into the form in which the network returns them."""
        if self.sigmoid:
            logits = (logits[:, 1] - logits[:, 0])[None]
        return logits[:, :, 0] if self.is_flat else logits

    def crop(self, box: Crop) -> Scan:
        """Return a copy of the part in `box`."""
        return replace(self, image=self.image[within(box)].clone(), whole_quantiles=self.quantiles)

    def region_around(self, foreground: Tensor) -> Crop:
        """Return a box of bounded size around the true voxels of `(X, Y, Z)`, of which there must be some.

        It is the whole scan unless the inferer works in windows, since a network may take only one size.
        """
        shape = np.array(foreground.shape)
        if (window := self._window()) is None:
            return tuple(slice(0, size) for size in shape.tolist())
        shares = [REGION.stray_share, 0.5, 1 - REGION.stray_share]
        profiles = (foreground.sum([a for a in range(3) if a != axis]).cumsum(0).cpu() for axis in range(3))
        first, middle, last = np.transpose(
            [np.searchsorted(p, np.multiply(shares, int(p[-1]))) for p in profiles]
        )
        wanted = last + 1 - first + 2 * np.ceil(REGION.margin * min(self.spacing) / np.array(self.spacing))
        size = np.minimum(np.maximum(wanted, window), shape).astype(int)
        if size.prod() > REGION.most_voxels and 2 * np.prod(window) > REGION.most_voxels:
            size = np.minimum(window, shape)  # A little more than one window would cost as much as eight.
        while size.prod() > REGION.most_voxels and (size > window).any():
            size[np.argmax(np.where(size > window, size * self.spacing, 0))] -= 1
        centre = np.where(size > last - first, (first + last + 1) // 2, middle)
        start = np.clip(centre - size // 2, 0, shape - size)
        return tuple(map(slice, start.tolist(), (start + size).tolist()))

    @property
    def can_turn(self) -> bool:
        """Whether the scan has slices that the network would also take after a quarter turn."""
        if self.thick_axis is None:
            return False
        (height, width), (down, across) = (
            np.delete(v, self.thick_axis) for v in (self.image.shape[2:], self.spacing)
        )
        return bool(np.isclose(down, across, rtol=0.1)) and (height == width or self._window() is not None)

    def _window(self) -> Sequence[int] | None:
        """Return the size of the network's usual input, if the inferer works in windows."""
        if isinstance(self.inferer, VolumeInferer):
            return self.inferer.plan.schedule.patch_size
        size = getattr(self.inferer, "roi_size", None)
        shape = self.image.shape[3:] if self.is_flat else self.image.shape[2:]
        if size is None or np.size(size) not in (1, len(shape)):
            return None
        window = fall_back_tuple(ensure_tuple_rep(size, len(shape)), shape)
        return (1, *window) if self.is_flat else window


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
        indices, classes = LabelSpace.most_likely(logits, axis=1), logits.shape[1]
        return cls(indices.to(torch.uint8 if classes <= 256 else torch.int32), classes)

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
        both = Labels(self.indices.where(self.indices == other.indices, 0), self.classes)
        return (2 * both.voxels / (self.voxels + other.voxels)).nan_to_num(1)


def probabilities_of(logits: Tensor) -> Tensor:
    """Return the probabilities for what `Scan.logits` returned, whose classes are always exclusive."""
    return LabelSpace.numbered(logits.shape[1]).activate(logits, axis=1)


def within(box: Crop) -> tuple[Any, ...]:
    """Return the index of a box in the last axes of a tensor."""
    return (..., *box)
