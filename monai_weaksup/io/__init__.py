"""Files to arrays with an affine, and back. Nothing here imports torch or MONAI."""

from monai_weaksup.io.markups import write_boxes
from monai_weaksup.io.nifti import MAX_VOXELS, read_grid, read_image, read_labels, write_volume
from monai_weaksup.io.outputs import atomic_path, refuse_existing
from monai_weaksup.io.scans import find_scans, match_name, scan_name
from monai_weaksup.io.volume import Grid, Volume

__all__ = [
    "MAX_VOXELS",
    "Grid",
    "Volume",
    "atomic_path",
    "find_scans",
    "match_name",
    "read_grid",
    "read_image",
    "read_labels",
    "refuse_existing",
    "scan_name",
    "write_boxes",
    "write_volume",
]
