import gzip
import locale
import shutil
from pathlib import Path

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import uid
from pydicom.pixels import apply_modality_lut

from monai_weaksup.data.dataset.load import load_dataset
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, find_scans, read_grid, read_image, scan_name

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


def change(path, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    dataset.save_as(path)


@pytest.mark.parametrize("suffix", [".dcm", ".IMA", ""])
def test_slices_are_ordered_by_position_and_scaled(
    tmp_path, scan, save_series, assert_same, read_with_itk, suffix
):
    save_series(tmp_path, scan, suffix=suffix)
    assert_same(read_image(tmp_path), scan)
    assert_same(read_image(tmp_path), read_with_itk(tmp_path))


def test_a_tilted_gantry_gives_a_sheared_grid(tmp_path, scan, save_series, assert_same):
    tilted = Volume(scan.data, np.array([[1, 0, 0, 0], [0, 1, 0.8, 0], [0, 0, 3, 0], [0, 0, 0, 1]]))
    save_series(tmp_path, tilted)
    assert_same(read_image(tmp_path), tilted)


def test_rounded_positions_and_cosines_are_accepted(tmp_path, scan, save_series):
    for path in save_series(tmp_path, scan):
        dataset = pydicom.dcmread(path)
        position, cosines = (
            np.round(dataset.ImagePositionPatient, 1),
            np.round(dataset.ImageOrientationPatient, 3),
        )
        change(path, ImagePositionPatient=position.tolist(), ImageOrientationPatient=cosines.tolist())
    np.testing.assert_allclose(read_grid(tmp_path).affine, scan.affine, atol=0.05)


def test_what_is_no_slice_is_skipped(tmp_path, scan, save_series, assert_same):
    save_series(tmp_path, scan)
    for name in ("._IM1.dcm", ".DS_Store", "Thumbs.db", "VERSION"):
        (tmp_path / name).write_bytes(b"\0" * 200)
    for name in ("rtstruct.dcm", "test-SR.dcm", "liver_1frame.dcm", "dicomdirtests/DICOMDIR"):
        shutil.copy(SAMPLES / name, tmp_path)
    assert find_scans([tmp_path]) == [tmp_path]
    assert_same(read_image(tmp_path), scan)


def test_series_are_found_and_named_by_their_top_folder(tmp_path, scan, save_series, assert_same):
    save_series(tmp_path / "a.1" / "study" / "series", scan, suffix="")
    save_series(tmp_path / "b", scan)[0].write_bytes(b"")
    (tmp_path / "empty").mkdir()
    found = find_scans([tmp_path])
    assert [scan_name(path) for path in found] == ["a.1", "b"]
    assert_same(read_image(found[0]), scan)


@pytest.mark.parametrize("syntax", [uid.RLELossless, uid.JPEGLSLossless])
def test_a_compressed_series_is_decoded(tmp_path, scan, save_series, assert_same, syntax):
    large = Volume(np.tile(scan.data, (8, 8, 1)), scan.affine)
    for path in save_series(tmp_path, large):
        dataset = pydicom.dcmread(path)
        dataset.compress(syntax)
        dataset.save_as(path)
    assert_same(read_image(tmp_path), large)


def test_lossless_jpeg_is_decoded(tmp_path):
    image = SimpleITK.ReadImage(SAMPLES / "MR_small.dcm")
    before = locale.setlocale(locale.LC_ALL)
    SimpleITK.WriteImage(image, tmp_path / "a.dcm", useCompression=True, compressor="JPEG")
    locale.setlocale(locale.LC_ALL, before)  # ITK's DICOM writer leaves the process in ASCII.
    assert pydicom.dcmread(tmp_path / "a.dcm").file_meta.TransferSyntaxUID == uid.JPEGLosslessSV1
    np.testing.assert_array_equal(
        read_image(tmp_path / "a.dcm").data[0], SimpleITK.GetArrayFromImage(image).T
    )


@pytest.mark.parametrize(
    "name", ["CT_small", "MR_small_bigendian", "MR_small_implicit", "MR_small_jp2klossless", "rtdose_rle"]
)
def test_the_samples_of_pydicom_read_as_in_gdcm(tmp_path, read_with_itk, name):
    path = Path(shutil.copy(SAMPLES / f"{name}.dcm", tmp_path))
    ours, theirs = read_image(path), read_with_itk(path)
    np.testing.assert_allclose(
        ours.data[0], theirs.data / (1e6 if "dose" in name else 1), rtol=1e-6
    )  # In Gy.
    for voxel in ([0, 0, 0, 1], [*np.subtract(ours.grid.shape, 1), 1]):
        np.testing.assert_allclose(ours.affine @ voxel, theirs.affine @ voxel, atol=1e-3)


def test_an_enhanced_file_equals_its_slices(tmp_path, scan, save_series, assert_same):
    extra = {"ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"], "ReferringPhysicianName": "", "Manufacturer": ""}
    slices = [pydicom.dcmread(path) for path in save_series(tmp_path / "slices", scan, **extra)]
    (tmp_path / "files").mkdir()
    for name in ("a.dcm", "b.dcm"):
        enhanced = highdicom.legacy.LegacyConvertedEnhancedCTImage(
            slices, highdicom.UID(), 1, highdicom.UID(), 1
        )
        enhanced.save_as(tmp_path / "files" / name)
    found = find_scans([tmp_path / "files"])
    assert [scan_name(path) for path in found] == ["a", "b"]
    assert_same(read_image(found[0]), scan)


def test_a_scanner_s_enhanced_file_lies_where_gdcm_puts_it(tmp_path, read_with_itk):
    packed = Path(nibabel.__file__).parent / "nicom" / "tests" / "data" / "philips_mprage.dcm.gz"
    (tmp_path / "a.dcm").write_bytes(gzip.decompress(packed.read_bytes()))
    ours, theirs = read_grid(tmp_path / "a.dcm"), read_with_itk(tmp_path / "a.dcm").grid
    assert ours.shape == theirs.shape == (256, 256, 176)
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-3)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda paths: paths[1].unlink(), r"missing slice.* IM\d.dcm and IM\d.dcm are 6 mm apart"),
        (lambda paths: shutil.copy(paths[1], paths[1].with_name("copy")), "duplicated slice: .*copy"),
        (lambda paths: shutil.copytree(paths[0].parent, paths[0].with_name("old")), "duplicated slice"),
        (lambda paths: change(paths[0], SeriesInstanceUID="1.2", SeriesDescription="T2"), "2 series: .*'T2'"),
        (lambda paths: change(paths[0], ImageOrientationPatient=[1, 0, 0, 0, 0, 1]), "localiser"),
        (lambda paths: change(paths[0], ImagePositionPatient=None), "does not state the position"),
        (lambda paths: change(paths[0], ImageOrientationPatient=[0] * 6), "no usable geometry"),
        (lambda paths: change(paths[0], ImageType=["ORIGINAL", "MOSAIC"]), "mosaic"),
        (lambda paths: change(paths[0], PhotometricInterpretation="RGB"), "colour picture"),
        (lambda paths: change(paths[0], NumberOfFrames=2**30), "more than the limit"),
    ],
)
def test_a_faulty_series_is_named(tmp_path, scan, save_series, spoil, cause):
    spoil(save_series(tmp_path / "ct", scan))
    with pytest.raises(InputError, match=f"ct.* {cause}"):
        read_image(tmp_path / "ct")


def test_an_outer_slice_cut_anywhere_is_never_dropped(tmp_path, scan, save_series):
    last = save_series(tmp_path, scan)[-1]
    content = last.read_bytes()
    for size in range(0, len(content), 7):
        last.write_bytes(content[:size])
        with pytest.raises(InputError, match=last.name):
            read_image(tmp_path)


def test_a_time_series_is_refused(tmp_path, scan, save_series):
    for phase in "abc":
        save_series(tmp_path, scan, suffix=phase, SeriesInstanceUID="1.2")
    with pytest.raises(InputError, match="time series of 3"):
        read_grid(tmp_path)


def test_one_slice_of_many_is_not_taken_for_a_flat_scan(tmp_path, scan, save_series):
    with pytest.raises(InputError, match="Give its folder"):
        read_image(save_series(tmp_path, scan)[0])


@pytest.mark.parametrize(("identifiers", "expected"), [("7 8 7", "a b a"), ("anon anon anon", "a b c")])
def test_series_with_one_patient_id_are_one_patient(tmp_path, scan, save_series, identifiers, expected):
    for name, identifier in zip("abc", identifiers.split(), strict=True):
        slices = save_series(tmp_path / "images" / name, scan, PatientID=identifier)
    (tmp_path / "a.mrk.json").touch()
    (tmp_path / "dataset.yaml").write_text("images: images\nannotations: .\nclasses: {liver: 1}")
    cases = load_dataset(tmp_path).cases
    first_cases = {}
    assert [first_cases.setdefault(case.patient, case.name) for case in cases] == expected.split()
    assert set(cases[-1].files) == set(slices)


@pytest.mark.parametrize("representation", ["US", "OW"])
def test_a_modality_lut_is_applied(tmp_path, scan, save_series, representation):
    entries = np.arange(70, dtype="<u2") ** 2
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "SS", [len(entries), -10, 16])
    table.add_new(
        "LUTData", representation, entries.tolist() if representation == "US" else entries.tobytes()
    )
    paths = save_series(tmp_path, scan, ModalityLUTSequence=[table], RescaleSlope=None, RescaleIntercept=None)
    expected = [apply_modality_lut(each.pixel_array, each).T for each in map(pydicom.dcmread, paths)]
    np.testing.assert_array_equal(read_image(tmp_path).data[0], np.stack(expected, axis=-1))
