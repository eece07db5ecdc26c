"""An inferer that adapts any network to each scan that it is given."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import torch
from monai.data import MetaTensor, affine_to_spacing
from monai.inferers import Inferer
from torch import Tensor, nn

from monai_weaksup.errors import InputError, suggest
from monai_weaksup.inference.adaptation.corrections import CORRECTIONS
from monai_weaksup.inference.adaptation.guard import Expectations
from monai_weaksup.inference.adaptation.prediction import Prediction
from monai_weaksup.inference.adaptation.procedure import METHODS, Adaptation, adapt_to_scan, adapt_to_site
from monai_weaksup.inference.adaptation.scan import Scan
from monai_weaksup.inference.adaptation.search import Variant
from monai_weaksup.plan.measured import SourceProfile

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class AdaptiveInferer(Inferer):
    """Wrap another inferer, and adapt the network to each scan before it predicts.

    The network that it is given is never changed, so the order of the scans cannot matter. It works under
    `no_grad` and `inference_mode`, and needs no handler. The voxel size is read from the input's affine,
    and is 1 mm for a plain tensor. Each outcome is logged, and kept in `records`.

    Attributes:
        inferer: Runs a network on an image. With one that works in windows, the memory for gradients and
            views does not grow with the scan.
        method: `auto`, `norm`, `tent`, `adami`, `shape` or `lame`. None does not adapt.
        class_names: The background's name, and then each class's. By default they are numbered from 0.
        volume_priors: The smallest and largest volume in mL of classes, by name.
        profile: What training stored about its scans.
        sigmoid: Whether the output channels are independent, and not the classes of a softmax.
        corrections: Those that `weaksup adapt` chose for a site. They apply to every scan.
        records: An `Adaptation` for each scan of the latest call.

    Raises:
        InputError: The method, a correction or a prior is not valid.

    Example:
        >>> from monai.inferers import SimpleInferer
        >>> from monai.networks.nets import UNet
        >>> inferer = AdaptiveInferer(SimpleInferer(), "tent", volume_priors={"1": (0.5, 3)})
        >>> inferer(torch.randn(1, 1, 16, 16, 16), UNet(3, 1, 2, (4, 8), (2,))).shape
        torch.Size([1, 2, 16, 16, 16])
        >>> inferer.records[0].method
        'tent'
    """

    inferer: Callable[..., Tensor]
    method: str | None = "auto"
    _: KW_ONLY
    class_names: Sequence[str] | None = None
    volume_priors: Mapping[str, Sequence[float]] = field(default_factory=dict)
    profile: SourceProfile | None = None
    sigmoid: bool = False
    corrections: Sequence[str] = ()
    records: list[Adaptation] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        if self.method not in (None, *METHODS):
            raise InputError(f"There is no method '{self.method}'. {suggest(str(self.method), METHODS)}")
        if unknown := [name for name in self.corrections if name not in CORRECTIONS]:
            raise InputError(f"There is no correction '{unknown[0]}'. {suggest(unknown[0], CORRECTIONS)}")
        if self.class_names is not None:
            self._expect(len(self.class_names) - 1)

    def __call__(self, inputs: Tensor, network: Callable[..., Any], *args: Any, **kwargs: Any) -> Tensor:
        """Return the logits for `(B, C, *spatial)` images. Further arguments go to the wrapped inferer."""
        self.records = []
        if self.method is None and not self.corrections:
            return self.inferer(inputs, network, *args, **kwargs)
        outputs: list[Tensor] = []
        with torch.inference_mode(False), torch.no_grad():
            start = self._unadapted(network)
            for scan in self._scans(inputs):
                prediction = Prediction(replace(scan, arguments=(args, kwargs)), start, self._expect)
                logits = prediction.logits
                if self.method is not None:
                    logits, record = adapt_to_scan(prediction, self.method)
                    self.records.append(record)
                    logger.info("%s: %s", _name(inputs, len(outputs)), record)
                outputs.append(scan.as_output(logits))
        output = outputs[0] if len(outputs) == 1 else torch.cat(outputs)
        return MetaTensor(output).copy_meta_from(inputs) if isinstance(inputs, MetaTensor) else output

    def adapt_to_site(
        self, images: Callable[[], Iterable[Tensor]], network: nn.Module
    ) -> tuple[Variant, Adaptation]:
        """Adapt once to all `(B, C, *spatial)` images that `images()` yields. It is called up to twice.

        Returns:
            A network with the parameters of `network` and the corrections to run it with, and the record.
        """
        start = self._unadapted(network)

        def predictions() -> Iterable[Prediction]:
            return (
                Prediction(scan, start, self._expect) for image in images() for scan in self._scans(image)
            )

        with torch.inference_mode(False), torch.no_grad():
            return adapt_to_site(predictions, start, self.method or "auto")

    def _scans(self, inputs: Tensor) -> Iterable[Scan]:
        is_flat = inputs.ndim == 4
        affines = inputs.affine if isinstance(inputs, MetaTensor) else torch.eye(4)
        images = inputs.as_subclass(Tensor)
        for image, affine in zip(images, affines.expand(len(images), -1, -1), strict=True):
            spacing = affine_to_spacing(affine, inputs.ndim - 2).tolist()
            if image.is_inference():  # Such tensors take no part in gradients.
                image = image.clone()
            if is_flat:
                image, spacing = image[:, None], [max(spacing), *spacing]
            yield Scan(image[None], spacing, self.inferer, sigmoid=self.sigmoid, is_flat=is_flat)

    def _unadapted(self, network: Callable[..., Any]) -> Variant:
        """Return the network with the site's corrections. In training mode it would change, so is copied."""
        if not isinstance(network, nn.Module):
            raise TypeError(
                f"Adaptation needs the network itself, an `nn.Module`, got {type(network).__name__}."
            )
        if any(layer.training for layer in network.modules()):
            network = copy.deepcopy(network).eval()
        quantiles = None if self.profile is None else torch.tensor(self.profile["quantiles"])
        return Variant(network, tuple(self.corrections), quantiles=quantiles)

    def _expect(self, classes: int) -> Expectations:
        """Return the expectations for a network with that many foreground classes."""
        names = list(self.class_names or map(str, range(classes + 1)))[1:]
        if len(names) != classes:
            raise InputError(
                f"The network has {classes} classes beside the background, not those of {names}."
            )
        return Expectations.of(names, self.profile, self.volume_priors)


def _name(inputs: Tensor, index: int) -> str:
    name = getattr(inputs, "meta", {}).get("filename_or_obj", "Scan")
    return str(name[index] if isinstance(name, list | tuple) else name)
