import sys

import highdicom
import nibabel as nib
import numpy as np
import pydicom
import pytest
import slicerio
from pydicom.sr.codedict import codes

from monai_weaksup.data.dataset.load import load_dataset
from monai_weaksup.errors import InputError
from monai_weaksup.io import (
    Volume,
    read_grid,
    read_labels,
    read_segment_names,
    read_segmentation,
    write_labels,
)

NAMES = {2: "left lung", 300: "lesion", 301: "never found"}
ANONYMISED = dict.fromkeys(
    [
        *("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"),
        *("StudyID", "StudyDate", "StudyTime", "SliceThickness", "FrameOfReferenceUID"),
    ]
)
SPOILT = {"PatientSex": "ANON", "PatientBirthDate": "unknown", "StudyDate": "2020-01-01", "PatientName": "A"}
CHANGES = {"complete": {}, "anonymised": ANONYMISED, "spoilt": SPOILT}


def labels_on(grid):
    """Return random labels that leave the first slice and an inner one empty."""
    labels = np.random.default_rng(0).choice([0, 2, 300], grid.shape)
    labels[:, :, [0, min(2, grid.shape[2] - 2)]] = 0
    return Volume(labels, grid.affine)


@pytest.fixture(
    params=[
        "complete",
        "anonymised",
        "spoilt",
        "enhanced",
        pytest.param("dcmqi/ct-3slice", marks=pytest.mark.real_data),
        pytest.param("dicom_mr_series", marks=pytest.mark.real_data),
    ]
)
def source(request, tmp_path, scan, save_series, shared_data):
    if request.param not in {*CHANGES, "enhanced"}:
        return shared_data / "formats" / request.param
    if request.param == "enhanced":
        extra = {
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "ReferringPhysicianName": "",
            "Manufacturer": "",
        }
        slices = [pydicom.dcmread(path) for path in save_series(tmp_path / "ct", scan, **extra)]
        enhanced = highdicom.legacy.LegacyConvertedEnhancedCTImage(
            slices, highdicom.UID(), 1, highdicom.UID(), 1
        )
        enhanced.save_as(tmp_path / "ct.dcm")
        return tmp_path / "ct.dcm"
    save_series(tmp_path / "ct", scan, **CHANGES[request.param])
    return tmp_path / "ct"


def test_dicom_seg_passes_dciodvfy(tmp_path, run, source):
    write_labels(tmp_path / "seg.dcm", labels_on(read_grid(source)), like=source, names=NAMES)
    report = run("dciodvfy", tmp_path / "seg.dcm")
    assert "Segmentation" in report
    assert "Error" not in report


def test_dicom_seg_reads_back_through_dcmqi(tmp_path, run, source, read_with_itk, assert_same):
    labels = labels_on(read_grid(source))
    write_labels(tmp_path / "seg.dcm", labels, like=source, names=NAMES)
    run("segimage2itkimage", "--inputDICOM", tmp_path / "seg.dcm", "--outputDirectory", tmp_path)
    for number, value in enumerate(NAMES, start=1):
        assert_same(
            read_with_itk(tmp_path / f"{number}.nrrd"), Volume((labels.data == value) * number, labels.affine)
        )
    assert_same(read_labels(tmp_path / "seg.dcm"), labels)


def test_dicom_seg_references_each_slice_and_keeps_text(tmp_path, scan, save_series):
    patient = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Zoë"}
    slices = [pydicom.dcmread(path) for path in save_series(tmp_path / "ct", scan, **patient)]
    labels = labels_on(scan.grid)
    write_labels(tmp_path / "seg.dcm", labels, like=tmp_path / "ct", names=NAMES | {2: "肝 côté"})
    written = highdicom.seg.segread(tmp_path / "seg.dcm")
    assert (written.PatientName, written.SegmentSequence[0].SegmentLabel) == ("Müller^Zoë", "肝 côté")
    assert written.StudyInstanceUID == slices[0].StudyInstanceUID
    assert written.ReferencedSeriesSequence[0].SeriesInstanceUID == slices[0].SeriesInstanceUID
    masks = written.get_pixels_by_source_instance([each.SOPInstanceUID for each in slices])
    np.testing.assert_array_equal(masks[..., 1].T, labels.data == 300)


def test_dicom_seg_pairs_with_the_series_that_it_references(tmp_path, scan, save_series):
    for name in "ab":
        save_series(tmp_path / "images" / name, scan)
    write_labels(tmp_path / "a.dcm", labels_on(scan.grid), like=tmp_path / "images" / "b", names=NAMES)
    (tmp_path / "dataset.yaml").write_text("images: images\nannotations: .\nclasses: {x: 1}\nunlabelled: 0")
    assert [len(case.annotations) for case in load_dataset(tmp_path).cases] == [0, 1]


@pytest.mark.parametrize("is_stated", [True, False])
def test_dicom_seg_without_its_empty_frames_keeps_the_gaps(tmp_path, scan, save_series, is_stated):
    """The slices are half as thick as their distance, so neither thickness nor gaps give the spacing."""
    slices = [pydicom.dcmread(path) for path in save_series(tmp_path / "ct", scan)]
    labels = np.uint8(labels_on(scan.grid).data > 0)
    segment = highdicom.seg.SegmentDescription(1, "a", codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
    uids = (highdicom.UID(), 1, highdicom.UID(), 1)
    written = highdicom.seg.Segmentation(slices, labels.T, "BINARY", [segment], *uids, *"abcd")
    measures = written.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]
    measures.SpacingBetweenSlices = 3 if is_stated else None
    written.save_as(tmp_path / "a.dcm")
    (read,) = read_segmentation(tmp_path / "a.dcm", scan=None if is_stated else scan.grid).segments
    assert written.NumberOfFrames == 2
    np.testing.assert_array_equal(read.mask(), labels[:, :, 1:])


def test_a_slicer_segmentation_reads_back_through_slicerio(tmp_path, scan, save_series, assert_same):
    save_series(tmp_path / "ct", scan)
    write_labels(tmp_path / "a.seg.nrrd", labels := labels_on(scan.grid), like=tmp_path / "ct", names=NAMES)
    read = slicerio.read_segmentation(str(tmp_path / "a.seg.nrrd"))
    assert_same(Volume(read["voxels"], np.diag([-1, -1, 1, 1]) @ read["ijkToLPS"]), labels)
    assert {segment["labelValue"]: segment["name"] for segment in read["segments"]} == NAMES
    assert len({tuple(segment["color"]) for segment in read["segments"]}) == len(NAMES)


def test_a_name_cannot_add_a_header_field(tmp_path, scan, save_series):
    save_series(tmp_path / "ct", scan)
    names = {2: "a\n\nSegment1_Name:=b", 300: "肝 \\n côté"}
    write_labels(tmp_path / "a.seg.nrrd", labels_on(scan.grid), like=tmp_path / "ct", names=names)
    assert read_segment_names(tmp_path / "a.seg.nrrd") == names


def test_nifti_takes_the_grid_of_a_series(tmp_path, scan, save_series, assert_same):
    save_series(tmp_path / "ct", scan)
    write_labels(tmp_path / "a.nii", labels := labels_on(scan.grid), like=tmp_path / "ct", names=NAMES)
    image = nib.load(tmp_path / "a.nii")
    assert_same(Volume(image.get_fdata(), image.get_qform()), labels)


@pytest.mark.parametrize("name", ["a.dcm", "a.seg.nrrd"])
def test_an_empty_prediction_is_written(tmp_path, scan, save_series, assert_same, name):
    save_series(tmp_path / "ct", scan)
    empty = Volume(np.zeros_like(scan.data), scan.affine)
    write_labels(tmp_path / name, empty, like=tmp_path / "ct", names=NAMES)
    assert_same(read_labels(tmp_path / name), empty)


@pytest.mark.parametrize(
    ("name", "like", "names", "cause"),
    [
        ("a.png", "ct", NAMES, "must end in one of"),
        ("a.dcm", "ct.nii", NAMES, "ct.nii is not DICOM"),
        ("a.dcm", "ct", NAMES | {2: "a\\b"}, "has a backslash"),
        ("a.seg.nrrd", "ct", {2: "a"}, "has the value 300"),
    ],
)
def test_a_refusal_leaves_no_file(tmp_path, scan, save_series, name, like, names, cause):
    save_series(tmp_path / "ct", scan)
    nib.save(nib.Nifti1Image(scan.data, scan.affine), tmp_path / "ct.nii")
    with pytest.raises(ValueError, match=cause):
        write_labels(tmp_path / name, labels_on(scan.grid), like=tmp_path / like, names=names)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ct", "ct.nii"]


def test_a_missing_extra_gives_the_install_command(tmp_path, scan, save_series, monkeypatch):
    save_series(tmp_path / "ct", scan)
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(InputError, match=r"pip install 'monai_weaksup\[dicom\]'"):
        write_labels(tmp_path / "a.dcm", labels_on(scan.grid), like=tmp_path / "ct", names=NAMES)
