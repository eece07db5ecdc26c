"""From a dataset file to a plan, and to the batches that training sees."""

import lazy_loader

from monai_weaksup.plan.plan import refuse_format_1

# The names in `__init__.pyi` are imported on first use, so that scoring masks need not wait for MONAI.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

Plan = refuse_format_1  # The configs of bundle format 1 call this first. Plans are in `monai_weaksup.plan`.
