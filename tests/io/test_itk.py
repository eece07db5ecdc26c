import nrrd
import numpy as np
import pytest

from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, read_grid, read_image, read_labels, stored_files, write_volume

SPACES = {"right-anterior-superior": [1, 1, 1], "left-posterior-superior": [-1, -1, 1]}


def save_nrrd(path, data, affine, space="left-posterior-superior", extra_axis=None, **fields):
    placed = affine[:3].T * SPACES[space]
    header = {"space": space, "space directions": placed[:3], "space origin": placed[3], **fields}
    if extra_axis:
        header["space directions"] = np.vstack([np.full(3, np.nan), placed[:3]])
        header["kinds"] = [extra_axis, "domain", "domain", "domain"]
    nrrd.write(str(path), data, header)
    return path


def save_meta(path, scan, big_endian=False, **fields):
    placed = scan.affine[:3].T * [-1, -1, 1]
    voxels = scan.data.T.astype(">i2" if big_endian else "<i2").tobytes()
    header = {
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": big_endian,
        "TransformMatrix": (placed[:3] / scan.grid.spacing[:, None]),
        "Offset": placed[3],
        "ElementSpacing": scan.grid.spacing,
        "DimSize": scan.data.shape,
        "ElementType": "MET_SHORT",
        **fields,
        "ElementDataFile": "LOCAL" if path.suffix == ".mha" else "voxels.raw",
    }
    path.write_text("".join(f"{key} = {' '.join(map(str, np.ravel(v)))}\n" for key, v in header.items()))
    with (path if path.suffix == ".mha" else path.with_name("voxels.raw")).open("ab") as file:
        file.write(voxels)
    return path


@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize(("name", "dtype"), [("a.nrrd", ">i2"), ("a.nhdr", "<f8"), ("à b.NRRD", "i1")])
@pytest.mark.parametrize("hand", [1, -1])
def test_nrrd_lies_where_pynrrd_put_it(tmp_path, scan, assert_same, space, name, dtype, hand):
    scan = Volume(scan.data, scan.affine * [1, 1, hand, 1])
    path = save_nrrd(tmp_path / name, scan.data.astype(dtype), scan.affine, space)
    assert_same(read_image(path), scan)
    assert_same(read_labels(path), scan)
    assert sorted(stored_files(path)) == sorted(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.mha", "a.mhd"])
@pytest.mark.parametrize("big_endian", [False, True])
def test_metaimage_lies_where_its_header_says(tmp_path, scan, assert_same, name, big_endian):
    path = save_meta(tmp_path / name, scan, big_endian)
    assert_same(read_image(path), scan)
    assert sorted(stored_files(path)) == sorted(tmp_path.iterdir())


def test_a_flat_image_gets_one_slice(tmp_path, scan):
    nrrd.write(str(tmp_path / "a.nrrd"), scan.data[..., 0], {"spacings": [2, 3]})
    image = read_image(tmp_path / "a.nrrd")
    np.testing.assert_array_equal(image.data, scan.data[None, ..., :1])
    np.testing.assert_array_equal(image.affine, np.diag([-2, -3, 1, 1]))


def test_a_trailing_axis_of_one_is_dropped(tmp_path, scan):
    nrrd.write(str(tmp_path / "a.nrrd"), scan.data[..., None], {"spacings": [2, 3, 4, 1]})
    np.testing.assert_array_equal(read_labels(tmp_path / "a.nrrd").data, scan.data)


def test_a_vector_axis_holds_channels(tmp_path, scan):
    channels = np.stack([scan.data, -scan.data])
    path = save_nrrd(tmp_path / "a.nrrd", channels, scan.affine, extra_axis="vector")
    np.testing.assert_array_equal(read_image(path).data, channels)


@pytest.mark.parametrize(("kind", "fields"), [("time", {}), ("list", {"axis 0 index type": "numeric"})])
def test_a_time_series_is_refused(tmp_path, scan, kind, fields):
    path = save_nrrd(tmp_path / "a.nrrd", np.stack([scan.data] * 3), scan.affine, extra_axis=kind, **fields)
    with pytest.raises(InputError, match=r"a\.nrrd is a time series"):
        read_grid(path)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (0.5, "fractional")])
def test_unusable_labels_are_refused(tmp_path, scan, value, cause):
    with pytest.raises(InputError, match=rf"a\.nrrd .*{cause}"):
        read_labels(save_nrrd(tmp_path / "a.nrrd", scan.data + value, scan.affine))


def test_a_huge_header_is_refused_before_allocating(tmp_path, scan):
    with pytest.raises(InputError, match="30000x30000x30000 voxels, more than the limit"):
        read_image(save_meta(tmp_path / "a.mha", scan, DimSize=[30000] * 3))


@pytest.mark.parametrize("name", ["packed.nrrd", "packed.mha", "raw.nrrd", "raw.mha"])
@pytest.mark.parametrize("kept", [0, 0.1, 0.95])
def test_a_truncated_file_is_refused(tmp_path, scan, name, kept):
    noise, path = np.random.default_rng(0).integers(999, size=(12, 12, 12), dtype=np.int16), tmp_path / name
    if name == "raw.nrrd":
        save_nrrd(path, noise, scan.affine, encoding="raw")
    else:
        (save_meta if name == "raw.mha" else write_volume)(path, Volume(noise, scan.affine))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=f"{name} is truncated"):
        read_image(path)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha"])
def test_a_flipped_bit_in_compressed_voxels_is_noticed(tmp_path, scan, name):
    noise = np.random.default_rng(0).integers(256, size=(12, 12, 12))
    write_volume(tmp_path / name, Volume(noise, scan.affine))
    content = bytearray((tmp_path / name).read_bytes())
    content[-100] ^= 1
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="corrupt"):
        read_image(tmp_path / name)


def test_written_nrrd_reads_back_through_pynrrd(tmp_path, scan):
    write_volume(tmp_path / "a.nrrd", scan)
    data, header = nrrd.read(str(tmp_path / "a.nrrd"))
    np.testing.assert_array_equal(data, scan.data)
    placed = np.vstack([header["space directions"], header["space origin"]]) * SPACES[header["space"]]
    np.testing.assert_allclose(placed.T, scan.affine[:3])
