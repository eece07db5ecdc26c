"""Masks land where ITK showed them, and outputs open on their scan there. SimpleITK is the oracle."""

import nibabel as nib
import nrrd
import numpy as np
import pytest
import SimpleITK
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from monai_weaksup.data.annotations.markups import read_boxes
from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, Volume, read_grid, read_labels, write_boxes, write_labels, write_points
from monai_weaksup.plan import LabelSpace

CLASSES = LabelSpace(("background", "organ"), (0, 1))
MASK = np.zeros((14, 12, 10), np.uint8)
MASK[3:6, 4:9, 2:7] = MASK[6, 4, 6] = 1
CROP = np.s_[2:9, 3:10, 1:8]
QFORM = from_matvec(np.diag([1.0, 1, 2]), [-7, 5, 3])
TILTED = from_matvec([[-1, 0, 0], [0, -0.95, 0], [0, -0.312250, 2]], [20, 30, -5])
SFORMS = {
    "shifted": from_matvec(np.eye(3), [2, 0, 0]) @ QFORM,
    "turned": from_matvec(Rotation.from_euler("z", 12, degrees=True).as_matrix(), [0.3, 0, 0]) @ QFORM,
    "mirrored": QFORM @ from_matvec(np.diag([-1, 1, 1]), [13, 0, 0]),
    "sheared": QFORM @ from_matvec([[1, 0, 0], [0, 1, 0.4], [0, 0, 1]]),
    "rescaled": QFORM @ np.diag([1, 1, 0.5, 1]),
}
SCANS = [*(f"{kind} {code}" for kind in SFORMS for code in (1, 2)), "gantry", "microns.nrrd", "microns.mha"]


def save_nifti(path, sform, code):
    image = nib.Nifti1Image(MASK, None)
    image.set_qform(QFORM, 1)
    image.set_sform(sform, code)
    image.header.set_zooms((1, 1, 2))
    nib.Nifti1Image(MASK, None, image.header).to_filename(path)
    return path


@pytest.fixture
def disputed(request, tmp_path, save_series):
    """A scan on whose place programs may disagree. Its voxels are the mask."""
    if request.param == "gantry":
        save_series(tmp_path / "scan", Volume(MASK.astype(np.int16), TILTED))
        return tmp_path / "scan"
    path = tmp_path / request.param
    if path.suffix == ".nrrd":
        geometry = {"space": "RAS", "space directions": QFORM[:3, :3], "space origin": QFORM[:3, 3]}
        nrrd.write(str(path), MASK, geometry | {"space units": ["microns"] * 3})
    elif path.suffix == ".mha":
        header = "NDims = 3\nDimSize = 14 12 10\nElementSpacing = 1 1 2\nOffset = 4 5 6\nDistanceUnits = um\n"
        path.write_bytes(
            f"{header}ElementType = MET_UCHAR\nElementDataFile = LOCAL\n".encode() + MASK.tobytes("F")
        )
    else:
        kind, code = request.param.split()
        path = save_nifti(tmp_path / "scan.nii.gz", SFORMS[kind], int(code))
    return path


def open_in_itk(path):
    return SimpleITK.ReadImage(
        SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(path) if path.is_dir() else path
    )


def annotation(scan, path, unlabelled=None):
    return read_annotation(
        Case("scan", scan, (AnnotationSource(path, unlabelled),)), CLASSES, read_grid(scan)
    )


@pytest.mark.parametrize("disputed", SCANS, indirect=True)
@pytest.mark.parametrize("name", ["drawn.nrrd", "drawn.nii.gz"])
@pytest.mark.parametrize("part", [np.s_[:, :, :], np.s_[:, :, ::-1], CROP], ids=["whole", "reversed", "crop"])
def test_a_mask_lands_on_the_voxels_that_itk_showed_under_it(tmp_path, disputed, name, part):
    drawn = SimpleITK.GetImageFromArray(MASK.T)
    drawn.CopyInformation(open_in_itk(disputed))
    SimpleITK.WriteImage(drawn[part], tmp_path / name)
    np.testing.assert_array_equal(annotation(disputed, tmp_path / name), MASK)


@pytest.mark.parametrize("disputed", SCANS[:10], indirect=True)
def test_a_mask_saved_with_nibabels_affine_lands_on_its_voxels(tmp_path, disputed):
    nib.save(nib.Nifti1Image(MASK, nib.load(disputed).affine), tmp_path / "mask.nii")
    np.testing.assert_array_equal(annotation(disputed, tmp_path / "mask.nii"), MASK)


def test_a_crop_that_fits_both_forms_is_refused(tmp_path):
    scan = save_nifti(tmp_path / "scan.nii", SFORMS["shifted"], 2)
    nib.save(nib.Nifti1Image(MASK, SFORMS["shifted"]).slicer[CROP], tmp_path / "mask.nii")
    with pytest.raises(InputError, match="qform and sform disagree"):
        annotation(scan, tmp_path / "mask.nii")


@pytest.mark.parametrize("disputed", SCANS, indirect=True)
@pytest.mark.parametrize("name", ["out.nii.gz", "out.seg.nrrd", "out.mha"])
def test_an_output_opens_on_its_scan_and_reads_back(tmp_path, disputed, read_with_itk, name):
    grid, out = read_grid(disputed), tmp_path / name
    write_labels(out, Volume(MASK, grid.affine), like=disputed, names={1: "organ"})
    np.testing.assert_array_equal(annotation(disputed, out), MASK)
    is_nifti, has_unit = name.endswith(".nii.gz"), disputed.stem == "microns"
    keeps_true_place = has_unit if is_nifti else disputed.is_dir()
    expected = grid.affine if keeps_true_place else read_with_itk(disputed).affine
    np.testing.assert_allclose(read_with_itk(out).affine, expected, atol=1e-3)
    if has_unit:
        assert read_grid(out).voxel_ml == pytest.approx(2e-12, rel=1e-4, abs=0)


@pytest.mark.parametrize("disputed", [kind for kind in SCANS if kind != "gantry"], indirect=True)
def test_markups_mark_the_voxels_that_itk_showed_under_them(tmp_path, disputed, read_with_itk):
    shown, path = read_with_itk(disputed).affine, tmp_path / "scan.mrk.json"
    write_points(path, "organ", {"organ": apply_affine(shown, (6, 4, 7))})
    assert np.argwhere(annotation(disputed, path, 0) == 1).tolist() == [[6, 4, 7]]
    write_boxes(path, [("organ", Grid((3, 3, 3), shown))])
    (box,) = read_boxes(Case("scan", disputed, (AnnotationSource(path, 0),)), CLASSES)
    centre = apply_affine(np.linalg.solve(read_grid(disputed).affine, box.affine), (0.5, 0.5, 0.5))
    np.testing.assert_allclose(centre, 1, atol=1e-4)


@pytest.mark.parametrize(
    ("scan_affine", "mask", "cause"),
    [
        pytest.param(from_matvec(np.diag([-1, 1, 1]), [13, 0, 0]), MASK, "lost its geometry", id="mirrored"),
        pytest.param(from_matvec(np.eye(3), [-3, -2, -1]), MASK[CROP], "lost its geometry", id="cropped"),
        pytest.param(np.diag([2, 2, 2, 1]), MASK[CROP], "lost its geometry", id="unscaled"),
        pytest.param(np.eye(4), MASK.T, "axes in another order", id="transposed"),
    ],
)
def test_a_mask_without_geometry_is_refused_though_it_lands_on_its_scan(tmp_path, scan_affine, mask, cause):
    nib.save(nib.Nifti1Image(MASK, scan_affine), tmp_path / "scan.nii")
    nib.save(nib.Nifti1Image(mask, np.eye(4)), tmp_path / "mask.nii")
    with pytest.raises(InputError, match=cause):
        annotation(tmp_path / "scan.nii", tmp_path / "mask.nii")


@pytest.mark.parametrize("spatial_axes", [3, 4])
def test_an_early_slicer_segmentation_starts_at_its_extent(tmp_path, spatial_axes):
    layers = np.stack([MASK[CROP], 1 - MASK[CROP]])
    header = {"Segmentation_Extent": "2 8 3 9 1 7", "Segment0_Name": "organ", "Segment1_Name": "other"}
    if spatial_axes == 4:
        layers = np.moveaxis(layers, 0, -1)
        header |= {"space dimension": 4, "space directions": np.diag([1.0, 1, 2, 1]), "kinds": ["domain"] * 4}
    else:
        directions = np.vstack([np.full(3, np.nan), QFORM[:3, :3]])
        header |= {"space": "RAS", "space directions": directions, "kinds": ["list", *["domain"] * 3]}
    nrrd.write(str(tmp_path / "a.seg.nrrd"), layers, header | {"space origin": QFORM[:spatial_axes, 3]})
    labels = read_labels(tmp_path / "a.seg.nrrd")
    np.testing.assert_array_equal(labels.data, 2 - MASK[CROP])
    np.testing.assert_allclose(labels.affine, QFORM @ from_matvec(np.eye(3), [2, 3, 1]))


def test_an_unknown_unit_is_refused(tmp_path):
    nrrd.write(str(tmp_path / "a.nrrd"), MASK, {"spacings": [1, 1, 1], "units": ["furlong"] * 3})
    with pytest.raises(InputError, match="furlong"):
        read_grid(tmp_path / "a.nrrd")
