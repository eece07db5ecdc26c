"""Train 3D segmentation networks from scribbles, as MONAI bundles."""

__version__ = "0.1.0"
