"""Train 3D segmentation networks from scribbles, as MONAI bundles.

Each `weaksup` command is a function of the same name here. They are imported on first use, because
importing torch and MONAI takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monai_weaksup.errors import InputError

if TYPE_CHECKING:
    from monai_weaksup.workflows.adapt import adapt
    from monai_weaksup.workflows.check import check
    from monai_weaksup.workflows.complete import complete
    from monai_weaksup.workflows.demo import demo
    from monai_weaksup.workflows.evaluate import evaluate
    from monai_weaksup.workflows.export import export
    from monai_weaksup.workflows.few_shot import few_shot
    from monai_weaksup.workflows.predict import predict
    from monai_weaksup.workflows.simulate import simulate
    from monai_weaksup.workflows.suggest import suggest
    from monai_weaksup.workflows.train import train
    from monai_weaksup.workflows.upgrade import upgrade

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "adapt",
    "check",
    "complete",
    "demo",
    "evaluate",
    "export",
    "few_shot",
    "predict",
    "simulate",
    "suggest",
    "train",
    "upgrade",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.workflows.{name}"), name)
