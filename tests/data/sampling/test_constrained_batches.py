import numpy as np
import pytest
import torch
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from monai_weaksup import InputError, simulate
from monai_weaksup.data import TrainingBatches, load_dataset, make_plan
from monai_weaksup.data.cases import range_of
from monai_weaksup.data.sampling import patches
from monai_weaksup.io import Grid, Volume, write_boxes, write_volume
from monai_weaksup.losses import BoxLoss, ConstraintLoss, Context
from plans import plan_with

SHAPE = (44, 48, 40)
OBLIQUE = from_matvec(Rotation.from_rotvec([0.2, -0.3, 1.4]).as_matrix() * [1, -1, 1], [30, -80, 12])


def ellipsoid(centre, radii, turn=0.0):
    offsets = np.moveaxis(np.indices(SHAPE), 0, -1) - centre
    return np.linalg.norm(offsets @ Rotation.from_rotvec([0, 0, turn]).as_matrix() / radii, axis=-1) < 1


TRUTH = ellipsoid((20, 16, 20), (15, 6, 8), turn=0.6) + 2 * ellipsoid((22, 37, 18), (7, 7, 9))
IMAGE = (TRUTH > 0) + 0.1 * np.random.default_rng(0).standard_normal(SHAPE)
PRIORS = "priors: {a: {volume_ml: [2.7, 3.3]}, b: {volume_ml: [1.6, 2.1]}}"


def seeds():
    strokes = np.full(SHAPE, -1)
    strokes[20, 16, 20], strokes[22, 37, 18] = 1, 2
    return strokes


def prepared(path, **changes):
    dataset = load_dataset(path)
    plan = plan_with(make_plan(dataset, steps=48), **changes)
    batches = TrainingBatches(dataset.cases, dataset.classes, plan, path.parent / "cache")
    batches.prepare()
    return batches


@pytest.fixture
def simulated(tmp_path):
    def make(kind, extra=""):
        write_volume(tmp_path / "images" / "c.nii", Volume(np.float32(IMAGE)[None], OBLIQUE))
        write_volume(tmp_path / "masks" / "c.nii", Volume(TRUTH, OBLIQUE))
        options = {"images": tmp_path / "images", "class_names": {1: "a", 2: "b"}}
        path = simulate(tmp_path / "masks", out=tmp_path / kind, kind=kind, **options).dataset_file
        path.write_text(path.read_text() + extra)
        return path

    return make


@pytest.fixture
def painted(make_dataset):
    return lambda *strokes, extra="": make_dataset(
        [(IMAGE, s) for s in strokes], OBLIQUE, "{background: 0, a: 1, b: 2}", extra
    )


def resampled_truth(matrix, shape):
    options = {"output_shape": shape, "order": 1}
    return np.argmax([ndimage.affine_transform(1.0 * (k == TRUTH), matrix, **options) for k in range(3)], 0)


def truth_on(case):
    """Look the truth up through world coordinates, independently of the layout."""
    return resampled_truth(np.linalg.solve(OBLIQUE, case.affine), case.annotation.shape)


@pytest.mark.parametrize("whole_voxels", [2**20, 30_000])
@pytest.mark.parametrize("kind", ["descriptors", "boxes"])
def test_a_perfect_prediction_breaks_no_true_bound_in_any_view(simulated, monkeypatch, kind, whole_voxels):
    monkeypatch.setattr(patches, "_RULE", patches.SamplingRule(whole_voxels=whole_voxels))
    priors = (
        "priors:\n"
        "  a: {volume_ml: [2.7, 3.3], volume_ratio: {b: [1.4, 1.9]}, spread_major_mm: [6.2, 7.2]}\n"
        "  b: {surface_mm2: [650, 900], box_fill: [0.5, 0.75]}\n"
    )
    batches = prepared(simulated(kind, priors), patch_size=[24, 24, 24])
    wrong_costs, wholes = [], []
    for batch in batches:
        shape, fields = batch["image"].shape[2:], ("mask", "affine", "bounds", "whole", "boxes")
        matrices = np.linalg.inv(OBLIQUE) @ batch["affine"].numpy()
        labels = np.stack([resampled_truth(matrix, shape) for matrix in matrices])
        logits = 40.0 * torch.nn.functional.one_hot(torch.tensor(labels), 3).movedim(-1, 1)
        right, wrong = (
            Context(x, **{k: batch.get(k) for k in fields}) for x in (logits, logits[:, [0, 2, 1]])
        )
        assert ConstraintLoss().evaluate(right) + BoxLoss().evaluate(right) < 1e-6
        wrong_costs.append(ConstraintLoss().evaluate(wrong) + BoxLoss().evaluate(wrong))
        wholes.append(bool(batch["whole"].all()))
    assert wholes == [step % batches.period == 0 for step in range(48)]
    assert 1 < batches.period < 6
    assert min(wrong_costs[:: batches.period]) > 0.1


@pytest.mark.parametrize("kind", ["descriptors", "boxes", "seeds"])
def test_propagation_finds_oblique_structures_in_an_oblique_scan(simulated, painted, kind):
    (case,) = prepared(painted(seeds(), extra=PRIORS) if kind == "seeds" else simulated(kind)).store
    truth, labelled = truth_on(case), case.propagated >= 0
    for channel in (1, 2):
        assert (truth[case.propagated == channel] == channel).mean() > 0.9
        assert (case.propagated[truth == channel] == 0).mean() < (0.15 if kind == "boxes" else 0.1)
    assert labelled.mean() > 0.9
    assert case.known.all()
    assert case.pieces[1:, 0].tolist() == [1, 1]


def test_an_unseeded_lesion_is_not_propagated_as_background(make_dataset):
    strokes = np.where(seeds() == 2, 1, -1)
    (case,) = prepared(make_dataset([(IMAGE, strokes)], extra="priors: {a: {volume_ml: [0.2, 2.5]}}")).store
    assert (case.propagated[TRUTH == 1] == 0).mean() < 0.01
    assert (case.propagated[TRUTH == 0] == 0).mean() > 0.8


def test_seeds_without_a_limit_are_refused_with_advice(painted):
    with pytest.raises(InputError, match=r"limits the size of 'b'.*volume_ml"):
        prepared(painted(seeds(), extra="priors: {a: {volume_ml: [2, 4]}, b: {volume_ml: [0, 4]}}"))


def test_full_masks_lend_their_volumes_to_seeds(painted, tmp_path):
    path = painted(seeds(), seeds(), seeds())
    for name in ("c1", "c2"):
        write_volume(tmp_path / "masks" / f"{name}.nii", Volume(TRUTH, OBLIQUE))
    path.write_text(path.read_text().replace("strokes", "[strokes, {path: masks, unlabelled: none}]"))
    (tmp_path / "t.csv").write_text("case,class,present\nc0,b,yes")
    path.write_text(path.read_text() + "descriptors: t.csv")
    add_box(tmp_path, "a", (5, 4, 10), (30, 24, 20))
    seeded, dense, _ = prepared(path).store
    assert len(seeded.bounds) == 1  # A box says more than other scans do.
    true_ml = (TRUTH == 2).sum() / 1000
    assert seeded.bounds[0].tolist() == pytest.approx(("volume", 2, 0, true_ml / 1.3, true_ml * 1.3))
    assert seeded.known.all()
    assert len(dense.bounds) == 0


def add_box(folder, name, start, shape):
    grid = Grid(shape, OBLIQUE @ from_matvec(np.eye(3), start))
    write_boxes(folder / "strokes" / "c0.mrk.json", [(name, grid)])


def scribbles():
    strokes = np.where(seeds() == 1, 1, -1)
    strokes[20, [2, 27], 5:35] = 0
    return strokes


def test_strokes_of_one_class_mix_with_a_box_of_another(painted, tmp_path):
    path = painted(scribbles())
    add_box(tmp_path, "b", (16, 31, 10), (13, 13, 17))
    (case,) = prepared(path).store
    truth = truth_on(case)
    assert case.known.all()
    assert case.trust == 1
    assert set(case.propagated[truth == 1]) == {-1, 1}
    assert 300 < (case.propagated == 2).sum() == (case.propagated[truth == 2] == 2).sum()


def test_the_ct_window_holds_a_small_boxed_class_beside_strokes(make_dataset, tmp_path):
    image = np.array([-900, 60, -600])[TRUTH]
    path = make_dataset([(image, scribbles())], OBLIQUE, "{background: 0, a: 1, b: 2}", "modality: ct")
    add_box(tmp_path, "b", (16, 31, 10), (13, 13, 17))
    low, high = make_plan(load_dataset(path)).preprocessing.channels[0].window
    assert low < -600 < 60 < high


@pytest.mark.parametrize(
    ("strokes", "box", "cause"),
    [
        (np.where(TRUTH == 1, 1, 0), ((16, 31, 10), (13, 13, 17)), "full mask lacks it"),
        (scribbles(), ((16, 31, 18), (13, 13, 1)), "on a single slice"),
        (scribbles(), ((60, 31, 18), (3, 3, 3)), "outside"),
        (seeds(), ((2, 2, 2), (5, 5, 5)), "painted outside its boxes"),
    ],
)
def test_a_box_that_would_mislead_is_refused(painted, tmp_path, strokes, box, cause):
    path = painted(strokes)
    add_box(tmp_path, "b", *box)
    with pytest.raises(InputError, match=cause):
        prepared(path)


def test_a_lesion_on_one_thick_slice_keeps_its_point_moments(make_dataset, tmp_path):
    (tmp_path / "t.csv").write_text("case,class,centroid_s_mm,spread_s_mm,spread_minor_mm\nc0,a,10,0,0")
    lesion = np.zeros((12, 12, 5), int)
    lesion[2:10, 2:10, 2] = 1
    strokes = np.where(lesion, 1, -1)
    strokes[0] = 0
    batch = prepared(make_dataset([(lesion, strokes)], np.diag([1, 1, 5, 1]), extra="descriptors: t.csv"))[0]
    logits = 40.0 * torch.cat([batch["label"] != 1, batch["label"] == 1], 1)
    assert ConstraintLoss()(logits, batch["bounds"], whole=True, affine=batch["affine"]) < 1e-6


def test_an_absent_class_is_background_and_a_doubtful_one_has_no_shape(painted, tmp_path):
    (tmp_path / "t.csv").write_text("case,class,volume_ml\nc0,b,2\nc1,b,0\n")
    only_a = np.where(seeds() == 1, 1, -1)
    extra = "descriptors: t.csv\npriors: {a: {volume_ml: [2, 4]}, b: {surface_mm2: [9, 900]}}"
    both, absent, doubtful = prepared(painted(seeds(), only_a, only_a, extra=extra)).store
    assert [case.known[2] for case in (both, absent, doubtful)] == [True, True, False]
    assert ["surface" in case.bounds["descriptor"] for case in (both, doubtful)] == [True, False]
    assert range_of(load_dataset(tmp_path / "dataset.yaml").cases[1].bounds, "volume", 2) == (0, 0)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("present\nc0,a,no", "says that it is absent"),
        ("volume_ml\nc0,a,2000", "at least 1800 mL, but the scan has 84.5 mL"),
        ("volume_ml\nc0,a,0.0001", "0.001 mL are painted"),
        ("centroid_a_mm\nc0,a,80", "not LPS"),
        ("spread_s_mm\nc0,a,200", "does not fit in the scan"),
        ("volume_ml_max\nc0,a,200", "does not limit its seeds"),
    ],
)
def test_bounds_that_the_scan_rules_out_are_refused(painted, tmp_path, row, cause):
    (tmp_path / "t.csv").write_text(f"case,class,{row}")
    with pytest.raises(InputError, match=rf"c0\.nii: 'a' .*{cause}"):
        prepared(painted(seeds(), extra="descriptors: t.csv"))
