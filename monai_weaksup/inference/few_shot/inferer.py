"""The inferer of a few-shot bundle."""

from __future__ import annotations

from typing import Any

import torch
from monai.data import MetaTensor, affine_to_spacing
from monai.inferers import Inferer
from torch import Tensor

from monai_weaksup.errors import InputError, suggest
from monai_weaksup.inference.few_shot.methods import METHODS
from monai_weaksup.inference.few_shot.query import Query
from monai_weaksup.plan import Plan


class FewShotInferer(Inferer):
    """Segment each scan with a `PrototypeNetwork`, by a method that may look at the whole of that scan.

    Nothing carries over from one scan to the next.

    Args:
        plan: Gives the sizes that the network accepts.
        method: `combined`, `mixture`, `prototypes`, `laplacianshot`, `tim`, `alpha-tim` or `repri`.
        shots: The number of annotated scans, on which some methods' weights depend.

    Raises:
        InputError: There is no such method.
    """

    def __init__(self, plan: Plan, method: str = "combined", shots: int = 1) -> None:
        check_method(method)
        self.plan, self.method, self.shots = plan, method, shots

    def __call__(self, inputs: Tensor, network: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Return logits `(B, K, X, Y, Z)`, without a gradient, for whole scans `(B, C, X, Y, Z)`.

        Raises:
            InputError: `inputs` is no `MetaTensor`, as the pieces that adaptation works on are not.
        """
        if not isinstance(inputs, MetaTensor):
            raise InputError(
                "A few-shot model takes whole scans with their affine, so it cannot be adapted. "
                "Run `weaksup few-shot` on annotated scans of the new site instead."
            )
        outputs = []
        with torch.inference_mode(False), torch.no_grad():
            for image, affine in zip(
                inputs.as_tensor(), inputs.affine.expand(len(inputs), 4, 4), strict=True
            ):
                query = Query(network, self.plan, image[None], affine_to_spacing(affine).tolist())
                outputs.append(METHODS[self.method](query, self.shots))
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def check_method(method: str) -> None:
    """Raise `InputError` unless there is a few-shot method of this name."""
    if method not in METHODS:
        raise InputError(f"There is no few-shot method '{method}'. {suggest(str(method), METHODS)}")
