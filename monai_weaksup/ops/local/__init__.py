"""The local affinity filter: one definition, with a kernel per device."""

from monai_weaksup.ops.local.affinity import LocalAffinity

__all__ = ["LocalAffinity"]
