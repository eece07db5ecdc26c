import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec

from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.data.dataset.load import load_dataset
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, read_grid
from monai_weaksup.plan import UNLABELLED, LabelSpace

CLASSES = LabelSpace(("background", "body", "tail"), (0, 1, 7), painted_background=3)
U = UNLABELLED


@pytest.fixture
def read(tmp_path):
    """Read `(values, unlabelled, start, step)` rows of voxels as annotations of a four-voxel scan."""

    def save(name, values, start=0, step=1):
        data = np.array(values, np.int16)[:, None, None]
        nib.save(nib.Nifti1Image(data, from_matvec(np.diag([step, 1, 1]), [start, 0, 0])), tmp_path / name)
        return tmp_path / name

    def read(*rows, voxels=4):
        sources = tuple(
            AnnotationSource(save(f"labels{index}.nii", values, *place), unlabelled)
            for index, (values, unlabelled, *place) in enumerate(rows)
        )
        case = Case("scan", save("scan.nii", [0] * 4), sources)
        return read_annotation(case, CLASSES, Grid((voxels, 1, 1), np.eye(4))).ravel().tolist()

    return read


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        pytest.param([], [U, U, U, U], id="no annotation"),
        pytest.param([([0, 1, 7, 3], 0)], [U, 1, 2, 0], id="strokes"),
        pytest.param([([-1, 1, 7, 3], -1)], [U, 1, 2, 0], id="negative unlabelled"),
        pytest.param([([0, 1, 7, 0], None)], [0, 1, 2, 0], id="full mask"),
        pytest.param([([3, 7, 1, 0], 0, 3, -1)], [U, 1, 2, 0], id="reversed"),
        pytest.param([([1, 7], 0, 1)], [U, 1, 2, U], id="cropped"),
        pytest.param([([1, 7], None, 1)], [0, 1, 2, 0], id="cropped full mask"),
        pytest.param([([0, 0, 1, 7, 0, 0], None, -1)], [0, 1, 2, 0], id="background beyond the image"),
        pytest.param([([1, 1, 0, 0], 0), ([0, 3, 7, 0], 0)], [1, 0, 2, U], id="later strokes win"),
        pytest.param([([3, 0, 0, 7], 0), ([1, 1, 7, 0], None)], [0, 1, 2, 2], id="strokes correct a mask"),
        pytest.param([([1, 0, 0, 0], None), ([0, 7, 0, 0], None)], [1, 2, 0, 0], id="one mask per class"),
    ],
)
def test_files_become_channel_indices(read, rows, expected):
    assert read(*rows) == expected


def test_the_grid_may_be_a_part_of_the_image(read):
    assert read(([0, 1, 7, 3], 0), voxels=2) == [U, 1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (([0, 1, 5, 3], 0), r"unknown label value 5\. .* 0 \(unlabelled\), 1 \(body\)"),
        (([0, -4, 255, 3], 0), "unknown label values -4, 255"),
        (([0, 1, 255, 3], 255), "unknown label value 0"),
        (([0, 1, 7, 3], None), "set 'unlabelled: 0'"),
        (([1, 1], 0, 50), "does not overlap"),
        (([0, 1, 0, 0], 0, 1), "has the shape of .* but another affine"),
        (([0, 1, 0, 0], 0, 0, 1.5), "lost its geometry"),
        (([1, 1, 3], 0, 2), "1 painted voxels outside"),
    ],
)
def test_a_wrong_annotation_is_named(read, row, cause):
    with pytest.raises(InputError, match=rf"labels0\.nii .*{cause}"):
        read(row)


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "channels"), [("hippocampus/scribbles", [U, 1, 2, 0]), ("acdc/scribbles", [0, 1, 2, 3, U])]
)
def test_real_scribbles_are_decoded(shared_data, name, channels):
    spec = load_dataset(shared_data / f"{name}.yaml")
    case = spec.cases[0]
    stored = np.asarray(nib.load(case.annotations[0].path).dataobj)
    target = read_annotation(case, spec.classes, read_grid(case.image))
    np.testing.assert_array_equal(target, np.array(channels, np.int16)[stored], strict=True)
