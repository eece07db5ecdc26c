"""Writing a label map as a DICOM SEG that references its source series."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import highdicom
import numpy as np
from pydicom import Dataset, config
from pydicom.datadict import dictionary_VR
from pydicom.sr.codedict import codes
from pydicom.uid import generate_uid
from pydicom.valuerep import validate_value

from monai_weaksup import __version__
from monai_weaksup.errors import InputError
from monai_weaksup.io.dicom.segmentation import VALUE_PREFIX
from monai_weaksup.io.dicom.series import Series, read_series
from monai_weaksup.io.segments import class_colour
from monai_weaksup.io.volume import Volume

_PRODUCT = "monai_weaksup"
_SERIES_NUMBER = 300  # Lists it after the series that a scanner made.
# A SEG must have these, though they may be empty. Anonymisers remove them, or fill them with words.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("AccessionNumber", "StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName"),
)
_REFERENCED = ("SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID")
_NOT_IN_LABELS = re.compile(r"[\\\x00-\x1f\x7f]")
_LONGEST_LABEL = 64


def write_segmentation(path: Path, volume: Volume, like: Path, names: Mapping[int, str]) -> None:
    """Write one binary segment per name, which is the kind that most viewers and archives accept.

    Raises:
        InputError: The series is unreadable or cannot be referenced, or a name does not fit in DICOM.
    """
    series = read_series(like)
    numbers = np.zeros(max(names) + 1, np.min_scalar_type(len(names)))
    numbers[list(names)] = np.arange(1, len(names) + 1)
    frames = numbers[volume.data.T]
    if "NumberOfFrames" in series.frames[0].header:  # The frames of one file go in that file's order.
        frames = frames[np.argsort([frame.number for frame in series.frames], kind="stable")]
    try:
        with warnings.catch_warnings():
            # Warnings about the source's values would print them, the patient's name included.
            warnings.simplefilter("ignore", UserWarning)
            segmentation = _encode(_source_images(series), frames, names)
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"No DICOM SEG can be made for {like}: {str(error).rstrip('.')}.") from error
    segmentation.save_as(path)


def _encode(
    sources: Sequence[Dataset], frames: np.ndarray, names: Mapping[int, str]
) -> highdicom.seg.Segmentation:
    return highdicom.seg.Segmentation(
        source_images=sources,
        pixel_array=frames,
        segmentation_type=highdicom.seg.SegmentationTypeValues.BINARY,
        segment_descriptions=[_describe(number, *item) for number, item in enumerate(names.items(), 1)],
        omit_empty_frames=False,
        series_instance_uid=highdicom.UID(),
        series_number=_SERIES_NUMBER,
        series_description="Automatic segmentation",
        sop_instance_uid=highdicom.UID(),
        instance_number=1,
        manufacturer=_PRODUCT,
        manufacturer_model_name=_PRODUCT,
        software_versions=__version__,
        device_serial_number="none",
        content_label="SEGMENTATION",
        specific_character_set="ISO_IR 192",
    )


def _source_images(series: Series) -> Sequence[Dataset]:
    """Return the series' headers, with what an anonymiser may have removed or spoilt made valid."""
    sources = list({frame.path: frame.header for frame in series.frames}.values())
    for source in sources:
        for keyword in _REFERENCED:
            if not source.get(keyword):
                raise ValueError(f"it has no {keyword} to reference")
        source.decode()  # Its text is about to be written in another character set.
        for keyword in _MAY_BE_EMPTY:
            if not _is_valid(source, keyword):
                source.add_new(keyword, dictionary_VR(keyword), None)
        for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
            if not source.get(keyword):
                setattr(source, keyword, generate_uid(entropy_srcs=[keyword, source.SeriesInstanceUID]))
    _unify_geometry(sources, series)
    return sources


def _is_valid(source: Dataset, keyword: str) -> bool:
    if keyword not in source:
        return False
    text = str(source.get(keyword) or "")
    try:
        validate_value(dictionary_VR(keyword), text, config.RAISE)
    except ValueError:
        return False
    return keyword != "PatientSex" or text in {"M", "F", "O"}


def _unify_geometry(sources: Sequence[Dataset], series: Series) -> None:
    """State one spacing and orientation in all headers, which is where highdicom takes them from.

    Scanners leave the distance between slices out, and vary the last digits from one slice to the next.
    """
    first = series.frames[0]
    spacing = np.linalg.norm(first.steps, axis=1)
    distance = round(series.grid.voxel_ml * 1000 / float(np.linalg.norm(np.cross(*first.steps))), 6)
    thickness = first.measure("SliceThickness") or distance
    measures = highdicom.PixelMeasuresSequence(spacing[::-1].round(10).tolist(), thickness, distance)
    cosines = (first.steps / spacing[:, None]).ravel().round(10).tolist()
    orientation = highdicom.PlaneOrientationSequence("PATIENT", cosines)
    for source in sources:
        source.update(measures[0])
        source.update(orientation[0])
        for shared in source.get("SharedFunctionalGroupsSequence", []):
            shared.PixelMeasuresSequence, shared.PlaneOrientationSequence = measures, orientation


def _describe(number: int, value: int, name: str) -> highdicom.seg.SegmentDescription:
    if len(name) > _LONGEST_LABEL or _NOT_IN_LABELS.search(name):
        raise ValueError(
            f"the name {name!r} has a backslash, a control character or more than {_LONGEST_LABEL} characters"
        )
    description = highdicom.seg.SegmentDescription(
        segment_number=number,
        segment_label=name,
        # A class has a name but no code. Generic tissue is what 3D Slicer writes in that case.
        segmented_property_category=codes.SCT.Tissue,
        segmented_property_type=codes.SCT.Tissue,
        algorithm_type=highdicom.seg.SegmentAlgorithmTypeValues.AUTOMATIC,
        algorithm_identification=highdicom.AlgorithmIdentificationSequence(
            _PRODUCT, codes.DCM.ArtificialIntelligence, __version__
        ),
        display_color=highdicom.color.CIELabColor.from_rgb(*class_colour(number)),
    )
    description.SegmentDescription = f"{VALUE_PREFIX}{value}"
    return description
