"""Files that other people's programs wrote, each against a reader or a twin that is independent of ours."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import slicerio
from nibabel.affines import apply_affine

from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.io import Volume, read_grid, read_image, read_labels, read_markups, read_segmentation
from monai_weaksup.plan import LabelSpace

SLICERIO = Path(slicerio.__file__).parent / "data"
FLIP = np.diag([-1, -1, 1, 1])


def target(image, annotation, names):
    classes = LabelSpace(("background", *names), tuple(range(len(names) + 1)))
    return read_annotation(Case("a", image, (AnnotationSource(annotation, None),)), classes, read_grid(image))


def read_with_slicerio(path):
    read = slicerio.read_segmentation(str(path))
    return Volume(read["voxels"], FLIP @ read["ijkToLPS"]), read["segments"]


def test_the_chest_ct_of_slicerio(assert_same):
    assert_same(read_image(SLICERIO / "CTChest4.nrrd"), read_with_slicerio(SLICERIO / "CTChest4.nrrd")[0])


@pytest.mark.parametrize("name", ["Segmentation", "SegmentationOverlapping"])
def test_the_segmentations_of_slicerio(assert_same, name):
    path = SLICERIO / f"{name}.seg.nrrd"
    theirs, segments = read_with_slicerio(path)
    layers = theirs.data.reshape(-1, *theirs.grid.shape)
    masks = {each["name"]: layers[each["layer"]] == each["labelValue"] for each in segments}
    ours = read_segmentation(path)
    assert [segment.name for segment in ours.segments] == list(masks)
    for segment in ours.segments:
        assert_same(Volume(segment.mask(), ours.grid.affine), Volume(masks[segment.name], theirs.affine))

    channels = target(SLICERIO / "CTChest4.nrrd", path, list(masks))
    np.testing.assert_array_equal(channels > 0, layers.any(axis=0))
    lung = read_image(SLICERIO / "CTChest4.nrrd").data[0][channels == list(masks).index("right lung") + 1]
    assert np.median(lung) < -700


def test_the_points_of_slicerio():
    theirs = slicerio.read_markups_fcsv(SLICERIO / "F_1.fcsv")["markups"][0]["controlPoints"]
    ours = read_markups(SLICERIO / "F_1.fcsv")
    assert [stroke.names[0] for stroke in ours] == [point["label"] for point in theirs]
    expected = apply_affine(FLIP, [point["position"] for point in theirs])
    np.testing.assert_array_equal([stroke.points[0] for stroke in ours], expected)


@pytest.mark.real_data
class TestSharedFormats:
    @pytest.fixture
    def formats(self, shared_data):
        return shared_data / "formats"

    @pytest.mark.parametrize("pattern", ["dcmqi/ct-3slice", "dicom_mr_series", "spinal_cord/*"])
    def test_scans_and_masks_read_as_in_itk(self, formats, read_with_itk, assert_same, pattern):
        paths = list(formats.glob(pattern))
        assert paths
        for path in paths:
            assert_same(read_image(path), read_with_itk(path))

    def test_nrrd_masks_read_as_in_pynrrd(self, formats, assert_same):
        paths = list(formats.glob("dcmqi/*.nrrd"))
        assert len(paths) == 7
        for path in paths:
            assert_same(read_labels(path), read_with_slicerio(path)[0])

    def test_the_original_acdc_header_has_its_true_spacing(self, formats, read_with_itk):
        (path,) = formats.glob("acdc_original_header/*")
        ours = read_image(path)
        np.testing.assert_array_equal(ours.data[0], nib.load(path).get_fdata())
        np.testing.assert_allclose(ours.grid.spacing, [1.5625, 1.5625, 10])
        np.testing.assert_allclose(ours.affine, read_with_itk(path).affine, atol=1e-3)

    def test_a_dicom_seg_gives_the_target_of_its_nrrd_twin(self, formats):
        ct, twin = formats / "dcmqi/ct-3slice", read_with_slicerio(formats / "dcmqi/liver_seg.nrrd")[0]
        np.testing.assert_array_equal(target(ct, formats / "dcmqi/liver.dcm", ["liver"]), twin.data)

    @pytest.mark.parametrize("name", ["liver.dcm", "partial_overlaps.dcm"])
    def test_dicom_segments_read_as_in_dcmqi(self, formats, tmp_path, run, read_with_itk, assert_same, name):
        path = formats / "dcmqi" / name
        run("segimage2itkimage", "--inputDICOM", path, "--outputDirectory", tmp_path)
        ours = read_segmentation(path)
        assert len(ours.segments) == len(list(tmp_path.glob("*.nrrd")))
        for segment in ours.segments:
            theirs = read_with_itk(tmp_path / f"{segment.value}.nrrd")
            assert_same(Volume(segment.mask(), ours.grid.affine), Volume(theirs.data > 0, theirs.affine))
