"""Files to arrays with an affine, and back. Nothing here imports torch or MONAI."""

from monai_weaksup.io.channels import channel_paths, numbered_channels
from monai_weaksup.io.checks import MAX_VOXELS
from monai_weaksup.io.dicom.identity import referenced_series, scan_attribute
from monai_weaksup.io.documents import load_json, read_config, read_document, read_json
from monai_weaksup.io.formats import Format, require_format, scan_name
from monai_weaksup.io.markups import Region, Stroke, read_markups, write_boxes, write_points
from monai_weaksup.io.outputs import atomic_path, refuse_existing
from monai_weaksup.io.reading import (
    read_channels,
    read_grid,
    read_image,
    read_labels,
    read_segment_names,
    read_segmentation,
)
from monai_weaksup.io.scans import find_annotations, find_masks, find_scans, match_name, stored_files
from monai_weaksup.io.segments import Segment, Segmentation
from monai_weaksup.io.volume import Grid, Volume
from monai_weaksup.io.writing import require_writable, write_labels, write_volume

__all__ = [
    "MAX_VOXELS",
    "Format",
    "Grid",
    "Region",
    "Segment",
    "Segmentation",
    "Stroke",
    "Volume",
    "atomic_path",
    "channel_paths",
    "find_annotations",
    "find_masks",
    "find_scans",
    "load_json",
    "match_name",
    "numbered_channels",
    "read_channels",
    "read_config",
    "read_document",
    "read_grid",
    "read_image",
    "read_json",
    "read_labels",
    "read_markups",
    "read_segment_names",
    "read_segmentation",
    "referenced_series",
    "refuse_existing",
    "require_format",
    "require_writable",
    "scan_attribute",
    "scan_name",
    "stored_files",
    "write_boxes",
    "write_labels",
    "write_points",
    "write_volume",
]
