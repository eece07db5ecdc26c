import gzip
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, read_grid, read_image, read_labels, write_volume

VALUES = np.arange(24, dtype=np.int16).reshape(2, 3, 4)
OBLIQUE = from_matvec(Rotation.from_rotvec([0.2, -0.4, 0.3]).as_matrix() * [-0.8, 1.2, 5], [10, -20, 30])


def save(path, data=VALUES):
    nib.save(nib.Nifti1Image(data, OBLIQUE, dtype=data.dtype), path)
    return path


def save_raw(path, header, content=bytes(48)):
    """Write a header as it is, without nibabel's repairs."""
    header["vox_offset"] = 352
    path.write_bytes(header.binaryblock + bytes(4) + content)
    return path


def blank_header(shape=(2, 3, 4), endianness="<"):
    header = nib.Nifti1Header(endianness=endianness)
    header.set_data_dtype(np.int16)
    header.set_data_shape(shape)
    return header


def test_importing_needs_neither_torch_nor_monai():
    code = "import sys, monai_weaksup.io; assert not {'torch', 'monai'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz", "SCAN.NII.GZ", "Müller 1.2.nii.gz"])
def test_values_and_geometry_are_read(tmp_path, name):
    path = save(tmp_path / name)
    image, labels, grid = read_image(path), read_labels(path), read_grid(path)
    np.testing.assert_array_equal(image.data, VALUES[None].astype(np.float32), strict=True)
    np.testing.assert_array_equal(labels.data, VALUES, strict=True)
    np.testing.assert_allclose(grid.affine, OBLIQUE, atol=1e-5)
    assert grid.shape == (2, 3, 4)


def test_scaled_big_endian_data_is_decoded(tmp_path):
    header = blank_header(endianness=">")
    content = VALUES.astype(">i2").tobytes("F")
    labels = read_labels(save_raw(tmp_path / "plain.nii", header, content)).data
    np.testing.assert_array_equal(labels, VALUES, strict=True)
    header.set_slope_inter(0.5, -1024)
    image = read_image(save_raw(tmp_path / "scaled.nii", header, content)).data
    np.testing.assert_array_equal(image[0], VALUES * 0.5 - 1024)


def test_voxels_follow_the_header_when_their_offset_was_left_at_zero(tmp_path):
    (tmp_path / "scan.nii").write_bytes(blank_header().binaryblock + bytes(4) + VALUES.tobytes("F"))
    np.testing.assert_array_equal(read_labels(tmp_path / "scan.nii").data, VALUES)


def test_labels_survive_being_stored_with_a_scale_factor(tmp_path):
    nib.save(nib.Nifti1Image(VALUES % 4.0, OBLIQUE, dtype=np.int16), tmp_path / "mask.nii")
    np.testing.assert_array_equal(read_labels(tmp_path / "mask.nii").data, VALUES % 4)


def test_the_fifth_axis_holds_channels(tmp_path):
    path = save(tmp_path / "scan.nii", np.stack([VALUES, -VALUES], axis=-1)[:, :, :, None])
    np.testing.assert_array_equal(read_image(path).data, [VALUES, -VALUES])
    with pytest.raises(InputError, match="2 channels"):
        read_labels(path)


@pytest.mark.parametrize(("unit", "mm"), [("meter", 1000), ("mm", 1), ("micron", 0.001), ("unknown", 1)])
def test_lengths_become_millimetres(tmp_path, unit, mm):
    header = blank_header()
    header.set_qform(OBLIQUE, 1)
    header.set_xyzt_units(unit, "sec")
    affine = read_grid(save_raw(tmp_path / "scan.nii", header)).affine
    np.testing.assert_allclose(affine[:3], OBLIQUE[:3] * mm, rtol=1e-4)


@pytest.mark.parametrize(
    ("qform", "sform", "pixdim", "expected"),
    [
        pytest.param((-2, 2, 5), (2, 2, 5), (2, 2, 5), (-2, 2, 5), id="qform beats an aligned sform"),
        pytest.param((-2, 2, 5), None, (2, 2, 5), (-2, 2, 5), id="qform alone"),
        pytest.param((-2, 2, 5), (1, 1, 1), (2, 2, 5), (-2, 2, 5), id="sform against pixdim and qform"),
        pytest.param(None, (-1, 1, 1), (2, 2, 5), (-2, 2, 5), id="sform against pixdim"),
        pytest.param(None, (2, 2, 5), (1, 1, 1), (2, 2, 5), id="pixdim never set"),
        pytest.param((2, 2, 5), (0, 0, 0), (2, 2, 5), (2, 2, 5), id="empty sform"),
        pytest.param(None, None, (2, 2, 5), (-2, -2, 5), id="neither form"),
    ],
)
def test_conflicting_headers_have_one_reading_that_outputs_keep(tmp_path, qform, sform, pixdim, expected):
    header = blank_header()
    if qform:
        header.set_qform(np.diag([*qform, 1]), 1)
    if sform:
        header.set_sform(np.diag([*sform, 1]), 2)
    header.set_zooms(pixdim)
    scan, out = save_raw(tmp_path / "scan.nii", header), tmp_path / "out.nii.gz"
    write_volume(out, read_labels(scan), like=scan)
    for path in (scan, out):
        np.testing.assert_allclose(read_grid(path).affine, np.diag([*expected, 1]), atol=1e-6)
    np.testing.assert_array_equal(nib.load(out).affine, nib.load(scan).affine)


@pytest.mark.parametrize(
    ("reader", "data", "cause"),
    [
        (read_grid, np.zeros((2, 3, 4, 5), np.uint8), "time series of 5"),
        (read_grid, np.zeros(5, np.uint8), "not a 2D or 3D image"),
        (read_grid, VALUES.astype(np.complex64), "complex64"),
        (read_grid, np.zeros((2, 3, 4), [("R", "u1"), ("G", "u1"), ("B", "u1")]), "RGB"),
        (read_image, np.pad([[[np.nan, np.nan]]], 1), "NaN in 2 voxels inside"),
        (read_image, VALUES * np.nan, "NaN in all"),
        (read_image, VALUES * 1e300, "infinite"),
        (read_labels, np.where(VALUES < 2, np.nan, 1), "NaN"),
        (read_labels, VALUES / 2, "fractional.*0.5"),
        (read_labels, VALUES * 1e20, "huge"),
    ],
)
def test_unusable_content_is_refused(tmp_path, reader, data, cause):
    with pytest.raises(InputError, match=rf"scan\.nii.*{cause}"):
        reader(save(tmp_path / "scan.nii", data))


@pytest.mark.parametrize("name", ["scan.nii", "scan.nii.gz"])
@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.9999])
def test_a_truncated_file_is_refused(tmp_path, name, kept):
    path = save(tmp_path / name, np.random.default_rng(0).random((16, 16, 16)))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=r"scan\.nii.* is truncated"):
        read_image(path)


def test_a_flipped_bit_in_compressed_voxels_is_noticed(tmp_path):
    plain = save(tmp_path / "plain.nii", np.zeros((64, 64, 64), np.uint8)).read_bytes()
    content = bytearray(gzip.compress(plain, compresslevel=0))
    content[-100] ^= 1
    (tmp_path / "scan.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="corrupt"):
        read_labels(tmp_path / "scan.nii.gz")


def test_a_huge_header_is_refused_before_allocating(tmp_path):
    with pytest.raises(InputError, match="30000x30000x30000 voxels, more than the limit"):
        read_image(save_raw(tmp_path / "scan.nii", blank_header((30000,) * 3)))


def test_a_singular_affine_is_refused(tmp_path):
    header = blank_header()
    header.set_sform(from_matvec(np.ones((3, 3))), 1)
    with pytest.raises(InputError, match="singular"):
        read_grid(save_raw(tmp_path / "scan.nii", header))


@pytest.mark.parametrize("top", [3, 300, 70_000])
def test_labels_round_trip(tmp_path, top):
    labels = np.where(VALUES % 2, top, 0)
    write_volume(tmp_path / "new" / "mask.nii.gz", Volume(labels, OBLIQUE))
    written = nib.load(tmp_path / "new" / "mask.nii.gz")
    np.testing.assert_array_equal(np.asarray(written.dataobj), labels)
    np.testing.assert_allclose([written.get_sform(), written.get_qform()], [OBLIQUE] * 2, atol=1e-5)


@pytest.mark.parametrize(("channels", "stored_shape"), [(1, (2, 3, 4)), (3, (2, 3, 4, 3))])
def test_floats_round_trip(tmp_path, channels, stored_shape):
    data = np.random.default_rng(0).random((channels, 2, 3, 4), np.float32)
    write_volume(tmp_path / "out.nii", Volume(data, OBLIQUE), like=save(tmp_path / "scan.nii"))
    assert nib.load(tmp_path / "out.nii").shape == stored_shape
    np.testing.assert_array_equal(read_image(tmp_path / "out.nii").data, data)


@pytest.mark.parametrize("image_type", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("shape", [(6, 4), (6, 4, 1), (2, 3, 4, 1), (2, 3, 4, 1, 1)])
def test_an_output_takes_the_shape_and_place_of_its_source(tmp_path, shape, image_type):
    scan, out = tmp_path / "scan.nii", tmp_path / "out.nii"
    nib.save(image_type(VALUES.reshape(shape), OBLIQUE), scan)
    labels = read_labels(scan)
    assert labels.data.shape == (*shape, 1)[:3]
    write_volume(out, labels, like=scan)
    np.testing.assert_array_equal(nib.load(out).get_fdata(), VALUES.reshape(shape))
    np.testing.assert_array_equal(read_grid(out).affine, labels.affine)


def test_an_output_has_none_of_its_sources_text(tmp_path):
    image = nib.Nifti1Image(VALUES, OBLIQUE)
    for field in ("descrip", "aux_file", "db_name", "intent_name"):
        image.header[field] = b"Jane Doe"
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"Jane Doe"))
    nib.save(image, tmp_path / "scan.nii")
    write_volume(tmp_path / "out.nii", Volume(VALUES, OBLIQUE), like=tmp_path / "scan.nii")
    assert b"Jane" not in (tmp_path / "out.nii").read_bytes()


@pytest.mark.real_data
def test_an_original_acdc_header_has_its_true_spacing(shared_data):
    grid = read_grid(shared_data / "formats/acdc_original_header/patient001_frame01.nii.gz")
    np.testing.assert_allclose(grid.spacing, [1.5625, 1.5625, 10])


@pytest.mark.parametrize("slices", [1, 4])
def test_nan_outside_the_view_becomes_each_channels_lowest_value(tmp_path, slices):
    inside = np.stack([VALUES + 5.0, -VALUES - 1.0], axis=-1)[:, :, :slices, None]
    margins = [(2, 0), (0, 1), (0, 0), (0, 0), (0, 0)]
    image = read_image(save(tmp_path / "scan.nii", np.pad(inside, margins, constant_values=np.nan))).data
    np.testing.assert_array_equal(image[:, 2:, :3], np.moveaxis(inside[:, :, :, 0], -1, 0))
    assert [np.unique(channel[:2]).tolist() for channel in image] == [[5], [inside.min()]]


def test_a_quaternion_that_was_rounded_up_is_read(tmp_path):
    header = blank_header()
    header["qform_code"], header["quatern_b"], header["quatern_c"] = 1, 0.7072, 0.7072
    affine = read_grid(save_raw(tmp_path / "scan.nii", header)).affine
    np.testing.assert_allclose(affine[:3, :3], [[0, 1, 0], [1, 0, 0], [0, 0, -1]], atol=1e-3)
