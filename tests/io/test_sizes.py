"""Small files that claim gigabytes are refused from their headers."""

import gzip
import tracemalloc
import zlib

import nibabel as nib
import numpy as np
import pydicom
import pytest

from monai_weaksup.errors import InputError
from monai_weaksup.io import read_grid, read_image

NRRD = "NRRD0004\ntype: float\ndimension: 3\nsizes: {size}\nendian: little\nencoding: {encoding}\n{more}\n"
META = (
    "NDims = 3\nDimSize = {size}\nElementType = MET_FLOAT\n"
    "CompressedData = {packed}\nElementDataFile = {file}\n"
)
NOISE = np.random.default_rng(0).bytes(2**21)  # Enough that compression could explain the claim.
LARGE = "800 800 500"


def nifti_header(shape=(800, 800, 500), offset=352):
    header = nib.Nifti1Header()
    header.set_data_shape(shape)
    header["vox_offset"] = offset
    return header.binaryblock + bytes(4)


@pytest.fixture
def little_memory():
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**27


CLAIMS = {
    "bare.nii": lambda: nifti_header(),
    "bare.nii.gz": lambda: gzip.compress(nifti_header()),
    "short.nii.gz": lambda: gzip.compress(nifti_header() + NOISE, 1),
    "offset.nii.gz": lambda: gzip.compress(nifti_header((2, 2, 2), offset=2**31)),
    "raw.nrrd": lambda: NRRD.format(size=LARGE, encoding="raw", more="").encode(),
    "text.nrrd": lambda: NRRD.format(size=LARGE, encoding="ascii", more="").encode() + b"1 2",
    "short.nrrd": lambda: (
        NRRD.format(size=LARGE, encoding="gzip", more="").encode() + gzip.compress(NOISE, 1)
    ),
    "self.nhdr": lambda: NRRD.format(size=LARGE, encoding="raw", more="data file: self.nhdr\n").encode(),
    "raw.mha": lambda: META.format(size=LARGE, packed=False, file="LOCAL").encode(),
    "short.mha": lambda: (
        META.format(size=LARGE, packed=True, file="LOCAL").encode() + zlib.compress(NOISE, 1)
    ),
    "pattern.mhd": lambda: META.format(size=LARGE, packed=False, file="s%03d.raw 1 500 1").encode(),
}


@pytest.mark.parametrize("name", CLAIMS)
@pytest.mark.parametrize("read", [read_grid, read_image])
def test_a_header_without_its_voxels_is_refused(tmp_path, little_memory, name, read):
    (tmp_path / name).write_bytes(CLAIMS[name]())
    with pytest.raises(InputError, match=rf"{name} is truncated.*its header (declares|is larger)"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mha"])
def test_a_surplus_of_compressed_data_is_not_inflated(tmp_path, name):
    if name == "a.mha":
        content = META.format(size="2 2 2", packed=True, file="LOCAL").encode() + zlib.compress(bytes(2**25))
    else:
        content = gzip.compress(nifti_header((2, 2, 2)) + bytes(2**25))
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="far more than its header declares"):
        read_image(tmp_path / name)


@pytest.mark.parametrize(
    "syntax", [None, pydicom.uid.RLELossless, pydicom.uid.DeflatedExplicitVRLittleEndian]
)
def test_dicom_without_its_pixels_is_refused(tmp_path, scan, save_series, syntax):
    for path in save_series(tmp_path, scan):
        dataset = pydicom.dcmread(path)
        if syntax == pydicom.uid.RLELossless:
            dataset.compress(syntax)
        elif syntax:
            dataset.file_meta.TransferSyntaxUID = syntax
        dataset.Rows = dataset.Columns = 5000
        dataset.save_as(path)
    with pytest.raises(InputError, match="its header declares"):
        read_grid(tmp_path)


def test_deflated_dicom_is_read_up_to_a_limit(tmp_path, scan, save_series, assert_same, monkeypatch):
    for path in save_series(tmp_path, scan):
        dataset = pydicom.dcmread(path)
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.DeflatedExplicitVRLittleEndian
        dataset.save_as(path)
    assert_same(read_image(tmp_path), scan)
    monkeypatch.setattr("monai_weaksup.io.dicom.files._MAX_INFLATED_BYTES", 100)
    with pytest.raises(InputError, match="inflates to more than the limit"):
        read_grid(tmp_path)
