"""One annotation gives one training target, whichever way other programs have saved it."""

import json

import highdicom
import nibabel as nib
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from pydicom.sr.codedict import codes
from scipy.spatial.transform import Rotation

from monai_weaksup.data.annotations.read import read_annotation
from monai_weaksup.data.annotations.resample import map_labels
from monai_weaksup.data.cases import AnnotationSource, Case
from monai_weaksup.io import Grid, Volume
from monai_weaksup.plan import UNLABELLED, LabelSpace

CLASSES = LabelSpace(("background", "left_lung", "lesion"), (0, 1, 7), painted_background=3)
SPELLINGS = ("Background", "Left Lung", "LESION ")
FLIP = np.diag([-1.0, -1, 1, 1])


def values(drawn):
    return np.array([3, 1, 7, 0], np.uint8)[drawn.data]


def save_nifti(folder, drawn, series):
    nib.save(nib.Nifti1Image(values(drawn).astype(">f4"), drawn.affine), folder / "a.nii.gz")
    return folder / "a.nii.gz"


def nrrd_header(drawn, space="left-posterior-superior"):
    placed = (FLIP @ drawn.affine if space.startswith("left") else drawn.affine)[:3].T
    return {"space": space, "space directions": placed[:3], "space origin": placed[3]}


def save_nrrd(folder, drawn, series):
    nrrd.write(str(folder / "a.nrrd"), values(drawn).astype(np.uint16), nrrd_header(drawn))
    return folder / "a.nrrd"


def save_metaimage(folder, drawn, series):
    SimpleITK.WriteImage(SimpleITK.ReadImage(save_nrrd(folder, drawn, series)), folder / "a.mhd")
    return folder / "a.mhd"


def save_layers(folder, drawn, layers, fields, space):
    header = nrrd_header(drawn, space)
    header["space directions"] = np.vstack([np.full(3, np.nan), header["space directions"]])
    header["kinds"] = ["list", "domain", "domain", "domain"]
    for index, segment in enumerate(fields):
        header |= {f"Segment{index}_{key}": str(value) for key, value in segment.items()}
    nrrd.write(str(folder / "a.seg.nrrd"), np.array(layers, np.uint8), header)
    return folder / "a.seg.nrrd"


def save_layered_segmentation(folder, drawn, series):
    layers = [(drawn.data == 2) + 2 * (drawn.data == 0), drawn.data == 1]
    places = [(2, 0, 1), (1, 1, 1), (0, 0, 2)]
    fields = [{"Name": SPELLINGS[c], "Layer": layer, "LabelValue": value} for c, layer, value in places]
    return save_layers(folder, drawn, layers, fields, "left-posterior-superior")


def save_old_segmentation(folder, drawn, series):
    layers = [drawn.data == channel for channel in range(3)]
    return save_layers(
        folder, drawn, layers, [{"Name": name} for name in SPELLINGS], "right-anterior-superior"
    )


def save_points(folder, drawn, series):
    markups = []
    for channel, (name, system) in enumerate(zip(SPELLINGS, ("LPS", "RAS", "LPS"), strict=True)):
        affine = FLIP @ drawn.affine if system == "LPS" else drawn.affine
        places = apply_affine(affine, np.argwhere(drawn.data == channel) + 0.3).tolist()
        points = [{"label": f"{name}-{n}", "position": place} for n, place in enumerate(places)]
        markups.append({"type": "Fiducial", "coordinateSystem": system, "controlPoints": points})
    (folder / "a.mrk.json").write_text(json.dumps({"markups": markups}))
    return folder / "a.mrk.json"


def dicom_seg_saver(kind):
    def save(folder, drawn, series):
        # highdicom packs frames of under eight pixels wrongly.
        numbers = np.pad(
            np.uint8(drawn.data + 1), [(0, 0), *((0, max(3 - size, 0)) for size in drawn.data.shape[1:])]
        )
        mask = highdicom.Volume(numbers, FLIP @ drawn.affine, "PATIENT")
        segments = [
            highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
            for number, name in enumerate(SPELLINGS, start=1)
        ]
        uids = (highdicom.UID(), 1, highdicom.UID(), 1)
        sources = [pydicom.dcmread(path) for path in series]
        highdicom.seg.Segmentation(sources, mask, kind, segments, *uids, *"abcd").save_as(folder / "a.dcm")
        return folder / "a.dcm"

    return save


FORMS = {
    "nifti": save_nifti,
    "nrrd": save_nrrd,
    "metaimage": save_metaimage,
    "layered seg.nrrd": save_layered_segmentation,
    "old seg.nrrd": save_old_segmentation,
    "points": save_points,
    **{f"{kind} dicom seg": dicom_seg_saver(kind) for kind in ("BINARY", "FRACTIONAL", "LABELMAP")},
}


def triples(elements):
    return st.tuples(elements, elements, elements)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=20)
@given(
    seed=st.integers(0, 999),
    angles=triples(st.sampled_from([0, 90, 17, -33])),
    spacing=triples(st.sampled_from([0.6, 1, 4])),
    order=st.permutations([0, 1, 2]),
    flips=triples(st.sampled_from([1, -1])),
    margin=st.sampled_from([0, 1, 9]),
    zoom=triples(st.sampled_from([0.5, 0.8, 1, 1.5, 2])),
    is_full=st.booleans(),
    is_dicom=st.booleans(),
)
def test_form_orientation_and_crop_do_not_matter(
    tmp_path_factory, save_series, form, seed, angles, spacing, order, flips, margin, zoom, is_full, is_dicom
):
    folder, rng = tmp_path_factory.mktemp("case"), np.random.default_rng(seed)
    is_full = is_full and form != "points"
    affine = from_matvec(Rotation.from_euler("xyz", angles, True).as_matrix() * spacing, rng.normal(0, 50, 3))
    drawn = np.full((9, 8, 6), UNLABELLED, np.int16)
    start = rng.integers(0, 4, 3)
    stop = start + rng.integers(1, 4, 3)
    drawn[tuple(map(slice, start, stop))] = rng.choice([UNLABELLED, -int(is_full), 1, 2], stop - start)
    drawn[tuple(start)] = 1
    series = save_series(folder / "ct", Volume(np.zeros_like(drawn), affine))
    nib.save(nib.Nifti1Image(np.zeros_like(drawn), affine), folder / "ct.nii")

    crop = tuple(map(slice, np.maximum(start - margin, 0), stop + margin))
    saved = nib.Nifti1Image(drawn, affine).slicer[crop].as_reoriented(np.column_stack([order, flips]))
    path = FORMS[form](folder, Volume(np.asarray(saved.dataobj), saved.affine), series)
    case = Case(
        "a", folder / ("ct" if is_dicom else "ct.nii"), (AnnotationSource(path, None if is_full else 0),)
    )

    expected = Volume(drawn.clip(min=0) if is_full else drawn, affine)
    np.testing.assert_array_equal(read_annotation(case, CLASSES, expected.grid), expected.data)
    shape = np.rint(np.divide(drawn.shape, zoom)).astype(int)
    scale = drawn.shape / shape
    resampled = Grid(tuple(shape), affine @ from_matvec(np.diag(scale), (scale - 1) / 2))
    np.testing.assert_array_equal(read_annotation(case, CLASSES, resampled), map_labels(expected, resampled))
