import shutil
import subprocess

import numpy as np
import pydicom
import pytest
import SimpleITK
from nibabel.affines import from_matvec
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, generate_uid
from scipy.spatial.transform import Rotation

from monai_weaksup.io import Volume

FLIP = np.diag([-1.0, -1, 1, 1])


@pytest.fixture(scope="session")
def scan():
    """An oblique, anisotropic scan `(X, Y, Z)` in which no two voxels are alike."""
    turn = Rotation.from_euler("xyz", [20, -10, 35], degrees=True).as_matrix()
    values = np.arange(6 * 5 * 4, dtype=np.int16).reshape(6, 5, 4) - 30
    return Volume(values, from_matvec(turn * [0.7, 1.1, 3], [10, -20, 30]))


@pytest.fixture(scope="session")
def save_series():
    """Write a volume as CT slices whose names and numbers are out of order, and return their paths."""

    def save(folder, volume, *, suffix=".dcm", **attributes):
        folder.mkdir(parents=True, exist_ok=True)
        affine, spacing = FLIP @ volume.affine, volume.grid.spacing
        shared = {
            **{
                f"{level}UID": generate_uid()
                for level in ("StudyInstance", "SeriesInstance", "FrameOfReference")
            },
            **dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID"), ""),
            **{"PatientName": "Roe^Jo", "PatientID": "1", "StudyDate": "20200101", "StudyTime": "1200"},
            **{"SOPClassUID": CTImageStorage, "Modality": "CT", "PhotometricInterpretation": "MONOCHROME2"},
            **{"SamplesPerPixel": 1, "BitsAllocated": 16, "BitsStored": 16, "HighBit": 15},
            **{"PixelRepresentation": 1, "Columns": volume.data.shape[0], "Rows": volume.data.shape[1]},
            "ImageOrientationPatient": (affine[:3, :2] / spacing[:2]).T.ravel().round(6).tolist(),
            "PixelSpacing": spacing[1::-1].round(6).tolist(),
            "SliceThickness": round(spacing[2] / 2, 6),
        }
        paths = []
        for index, number in enumerate(np.random.default_rng(1).permutation(volume.data.shape[2])):
            own = {
                "SOPInstanceUID": generate_uid(),
                "InstanceNumber": int(number),
                "ImagePositionPatient": (affine @ [0, 0, index, 1])[:3].round(4).tolist(),
                "RescaleSlope": 1,
                "RescaleIntercept": -index,
                "PixelData": (volume.data[:, :, index].T + index).astype("<i2").tobytes(),
            }
            dataset = pydicom.Dataset()
            dataset.update({key: v for key, v in (shared | own | attributes).items() if v is not None})
            dataset.file_meta = pydicom.FileMetaDataset()
            dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
            paths.append(folder / f"IM{number}{suffix}")
            dataset.save_as(paths[-1], enforce_file_format=True)
        return paths

    return save


@pytest.fixture(scope="session")
def read_with_itk():
    """Read a file or a DICOM folder as `(X, Y, Z)` with ITK and GDCM alone."""

    def read(path):
        image = SimpleITK.ReadImage(
            SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(path) if path.is_dir() else path
        )
        matrix = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing()
        return Volume(SimpleITK.GetArrayFromImage(image).T, FLIP @ from_matvec(matrix, image.GetOrigin()))

    return read


@pytest.fixture(scope="session")
def assert_same():
    """Check that two volumes of one channel hold the same values in the same places."""

    def check(ours, theirs):
        np.testing.assert_array_equal(
            ours.data.reshape(ours.grid.shape), theirs.data.reshape(theirs.grid.shape)
        )
        np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-3)

    return check


@pytest.fixture(scope="session")
def run():
    """Run an outside program and return what it printed, or skip the test if it is not installed."""

    def run(program, *arguments):
        if shutil.which(program) is None:
            pytest.skip(f"needs {program}")
        done = subprocess.run(
            [program, *arguments], capture_output=True, text=True, errors="replace", check=True
        )
        return done.stdout + done.stderr

    return run
