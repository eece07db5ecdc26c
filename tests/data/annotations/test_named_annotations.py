import json

import nibabel as nib
import nrrd
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec

from monai_weaksup.data.annotations.markups import read_boxes
from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.dataset.load import load_dataset
from monai_weaksup.errors import InputError
from monai_weaksup.io import Grid, read_markups, write_boxes
from monai_weaksup.plan import UNLABELLED

GRID = Grid((8, 6, 4), np.eye(4))
U = UNLABELLED


@pytest.fixture
def load(tmp_path):
    """Load the one case of a folder in which Slicer's files lie beside their scan."""
    nib.save(nib.Nifti1Image(np.zeros(GRID.shape, np.int16), GRID.affine), tmp_path / "case1.nii")

    def load(extra=""):
        text = f"images: .\nannotations: .\nclasses: {{liver: 1, rib: 2, rib_2: 3}}\n{extra}"
        (tmp_path / "dataset.yaml").write_text(text)
        spec = load_dataset(tmp_path)
        return *spec.cases, spec.classes

    return load


def save_markup(path, *points, kind="Fiducial", **fields):
    placed = [{"label": label, "position": position} for label, position in points]
    markup = {"type": kind, "coordinateSystem": "RAS", "controlPoints": placed, **fields}
    path.write_text(json.dumps({"markups": [markup]}))
    return path


def save_segments(path, *rows):
    """Save `(name, voxels)` segments along the scan's first row, each in a layer of its own."""
    header = {
        "space": "right-anterior-superior",
        "space directions": np.vstack([np.full(3, np.nan), np.eye(3)]),
        "kinds": ["list", "domain", "domain", "domain"],
    }
    for index, (name, _) in enumerate(rows):
        header |= {
            f"Segment{index}_Name": name,
            f"Segment{index}_Layer": index,
            f"Segment{index}_LabelValue": 1,
        }
    nrrd.write(str(path), np.uint8([voxels for _, voxels in rows])[..., None, None], header)


@pytest.mark.parametrize(
    ("file", "label", "channel"),
    [
        ("case1", "Liver", 1),
        ("case1", "liver_1-12", 1),
        ("case1", "rib-7", 2),
        ("case1", "Rib 2-7", 3),
        ("case1", "case1_background-1", 0),
        ("case1_liver", "F-1", 1),
        ("case1_liver", "", 1),
        ("case1_liver", "background", 0),
    ],
)
def test_a_point_takes_the_class_that_somebody_named(tmp_path, load, file, label, channel):
    save_markup(tmp_path / f"{file}.mrk.json", (label, [1.2, 2, 2.7]))
    drawn = read_annotation(*load(), GRID)
    assert (np.argwhere(drawn != U).tolist(), drawn[1, 2, 3]) == ([[1, 2, 3]], channel)


def test_units_and_unplaced_points_are_heeded(tmp_path, load):
    points = [{"position": [-1000, -2000, 3000]}, {"position": "", "positionStatus": "undefined"}]
    fields = {"coordinateSystem": "LPS", "coordinateUnits": ["um", "UCUM", "micrometer"]}
    save_markup(tmp_path / "case1_rib.mrk.json", controlPoints=points, **fields)
    assert np.argwhere(read_annotation(*load("unlabelled: none"), GRID) != U).tolist() == [[1, 2, 3]]


def test_a_table_of_points_is_read_with_quotes_and_without_unplaced_ones(tmp_path):
    rows = [
        "# CoordinateSystem = 1",
        '1,1,2,3,0,0,0,1,1,1,0,"rib, left",,,2,0',
        "2,0,0,0,0,0,0,1,1,1,0,rib,,,0,0",
    ]
    (tmp_path / "a.fcsv").write_text("\n".join(rows))
    (point,) = read_markups(tmp_path / "a.fcsv")
    assert (point.names[0], point.points.tolist()) == ("rib, left", [[-1, -2, 3]])


def test_a_line_marks_every_voxel_on_its_way(tmp_path, load):
    save_markup(tmp_path / "case1_rib.mrk.json", ("L-1", [1, 2, 3]), ("L-2", [6, 2, 3]), kind="Line")
    assert np.argwhere(read_annotation(*load(), GRID) == 2).tolist() == [[x, 2, 3] for x in range(1, 7)]


@pytest.mark.parametrize(
    ("kind", "midway"), [("Curve", [7.888, 1.283, 2.478]), ("ClosedCurve", [10.739, 0.398, 2.182])]
)
def test_a_curve_is_the_spline_that_slicer_draws(tmp_path, kind, midway):
    """The expected points are the sixth of Slicer 5.13's `GetCurvePointsWorld`."""
    controls = [[1, 2, 3], [20, 5, 3], [25, 30, 8], [4, 22, 1], [-9, 9, 3]]
    (curve,) = read_markups(save_markup(tmp_path / "a.mrk.json", *(("", p) for p in controls), kind=kind))
    np.testing.assert_allclose(curve.points[5], midway, atol=1e-3)


def test_boxes_come_back_where_they_were_written_and_label_no_voxel(tmp_path, load):
    voxels = Grid((2, 3, 1), from_matvec(np.array([[0.6, -0.8, 0], [0.8, 0.6, 0], [0, 0, -2]]), [4, 1, 2]))
    write_boxes(tmp_path / "case1.mrk.json", [("Rib", voxels)])
    case, classes = load()
    (box,) = read_boxes(case, classes)
    cube = np.argwhere(np.ones((2, 2, 2)))
    ours, theirs = apply_affine(box.affine, cube), apply_affine(voxels.affine, cube * voxels.shape - 0.5)
    assert (box.channel, sorted(ours.round(6).tolist())) == (2, sorted(theirs.round(6).tolist()))
    assert read_annotation(case, classes, GRID).max() == U


BOX = {"kind": "ROI", "center": [2, 2, 2], "size": [1, 1, 1]}


@pytest.mark.parametrize(
    ("point", "fields", "cause"),
    [
        (("livr", [1, 1, 1]), {}, r"markup 'livr', which is no class\. Did you mean 'liver'\?"),
        (("rib", [-4, -4, 1]), {}, "point of 'rib' outside"),
        (("rib", [1, 1]), {}, "not a Slicer markups file"),
        (("rib", [1, 1, float("nan")]), {}, "not a finite number"),
        (("rib", [1, 1, 1]), {"coordinateSystem": "IJK"}, "IJK, not LPS or RAS"),
        (("rib", [1, 1, 1]), {"controlPoints": [{"positionStatus": "Defined"}]}, "positionStatus"),
        (("rib", [1, 1, 1]), {"kind": "Angle"}, "of type Angle"),
        (("R-1", [1, 1, 1]), BOX | {"center": [99, 0, 0]}, "box of 'rib' outside"),
        (("R-1", [1, 1, 1]), BOX | {"insideOut": True}, "inside out"),
        (("R-1", [1, 1, 1]), BOX | {"name": "background"}, "box around the background"),
        (("liver-1", [1, 1, 1]), BOX, "named after one class"),
    ],
)
def test_a_wrong_markup_is_named(tmp_path, load, point, fields, cause):
    save_markup(tmp_path / "case1_rib.mrk.json", point, **fields)
    with pytest.raises(InputError, match=rf"case1_rib\.mrk\.json .*{cause}"):
        read_annotation(*load(), GRID), read_boxes(*load())


@pytest.mark.parametrize("order", [1, -1])
def test_the_smaller_of_overlapping_segments_wins(tmp_path, load, order):
    rows = [("liver", [0, 1, 1, 1, 0]), ("rib", [0, 0, 1, 0, 0]), ("background", [1, 1, 0, 0, 0])]
    save_segments(tmp_path / "case1.seg.nrrd", *rows[::order], ("Segment_4", [0] * 5))
    assert read_annotation(*load(), GRID)[:6, 0, 0].tolist() == [0, 1, 2, 1, U, U]


def test_a_segmentation_that_slicer_saved_empty_marks_nothing(tmp_path, load):
    save_segments(tmp_path / "case1.seg.nrrd", ("background", [0]))
    assert read_annotation(*load(), GRID).max() == U


@pytest.mark.parametrize(
    ("name", "extra", "cause"),
    [
        ("liver", "", "'unlabelled' is missing"),
        ("Livre", "unlabelled: 0", r"case1\.seg\.nrrd has the segment 'Livre'.* Did you mean 'liver'\?"),
        ("background", "unlabelled: none", r"case1\.seg\.nrrd is declared a full mask"),
    ],
)
def test_an_unclear_segmentation_is_refused(tmp_path, load, name, extra, cause):
    save_segments(tmp_path / "case1.seg.nrrd", (name, [0, 1, 0]))
    with pytest.raises(InputError, match=cause):
        read_annotation(*load(extra), GRID)


def test_a_label_map_beside_the_scans_is_not_taken_for_one(tmp_path, load):
    save_segments(tmp_path / "case1.seg.nrrd", ("background", [0, 1, 0]))
    (tmp_path / "case1_strokes.nii").touch()
    with pytest.raises(InputError, match=r"case1_strokes\.nii is both an image and an annotation"):
        load("unlabelled: 0")
