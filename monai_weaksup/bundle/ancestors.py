"""Trained models that a new training starts from, or learns from."""

from __future__ import annotations

from pathlib import Path

from monai.networks.nets import DynUNet

from monai_weaksup.bundle.files import WEIGHTS
from monai_weaksup.bundle.fingerprints import fingerprint_files
from monai_weaksup.bundle.foreign import is_foreign
from monai_weaksup.bundle.model import Model
from monai_weaksup.engines.methods.catalogue import Ancestor
from monai_weaksup.errors import InputError


def read_ancestor(root: Path | str | None) -> Ancestor | None:
    """Load the bundle at `root`, if one is given, for `make_plan` and `make_methods`.

    Raises:
        InputError: It is not a bundle that training made.
    """
    if root is None:
        return None
    model = Model(root, device="cpu")
    if is_foreign(model.root) or not isinstance(model.network, DynUNet):
        raise InputError(
            f"Training can build only on a model that `weaksup train` made, and {root} is another kind. To "
            "learn from it, run `weaksup predict` and give its predictions as annotations."
        )
    return Ancestor(model.plan, model.network, fingerprint_files([model.root / WEIGHTS]))
