"""Trained models that a new training starts from, or learns from."""

from __future__ import annotations

import warnings
from pathlib import Path

import torch

from monai_weaksup.bundle.files import WEIGHTS
from monai_weaksup.bundle.foreign import is_foreign
from monai_weaksup.bundle.model import Model
from monai_weaksup.engines.methods.catalogue import Ancestor
from monai_weaksup.errors import InputError
from monai_weaksup.io.receipts import fingerprint_files


def read_ancestor(root: Path | str | None) -> Ancestor | None:
    """Load the bundle at `root`, if one is given, for `make_plan` and `make_methods`.

    Raises:
        InputError: It is not a bundle that training made.
    """
    if root is None:
        return None
    with torch.random.fork_rng(devices=()):  # A config may ask for it after seeding the new network.
        model = Model(root, device="cpu")
    if is_foreign(model.root) or not model.plan.describes(model.network):
        raise InputError(
            f"Training can build only on a model that `weaksup train` made, and {root} is another kind. To "
            "learn from it, run `weaksup predict` and give its predictions as annotations."
        )
    if model.plan.corrections:
        warnings.warn(
            f"Only the network of {root} is used, without what `weaksup adapt` does to each scan "
            f"({', '.join(model.plan.corrections)}). To learn from all of it, run `weaksup predict` and give "
            "its predictions as annotations.",
            stacklevel=2,
        )
    return Ancestor(model.plan, model.network, fingerprint_files([model.root / WEIGHTS]))
