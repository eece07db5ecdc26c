import numpy as np
import pytest

from monai_weaksup import train
from monai_weaksup.data import TrainingBatches, load_dataset
from monai_weaksup.data.annotations.raters import learn_raters
from monai_weaksup.data.annotations.read import read_annotation, read_votes
from monai_weaksup.data.sampling.store import CaseStore
from monai_weaksup.data.sampling.warp import cut_patch
from monai_weaksup.errors import InputError
from monai_weaksup.io import Volume, read_grid, write_volume
from plans import plan_with

TRUTH = np.pad(np.ones((8, 8, 8), np.int16), 4)
PLAN = plan_with(class_names=("background", "a"), patch_size=(16, 16, 16), steps=3)
SOURCES = "[{path: anna, unlabelled: none}, {path: <ben>, unlabelled: none}, {path: cleo, unlabelled: 0}]"


def write(path, array):
    write_volume(path, Volume(array, np.eye(4)))


def dataset_file(root, sources=SOURCES, fusion="fusion: label_model"):
    path = root / "dataset.yaml"
    path.write_text(f"images: images\nannotations: {sources}\nclasses: {{background: 9, a: 1}}\n{fusion}")
    return path


@pytest.fixture
def root(tmp_path):
    """Anna is nearly right but skips a case, Ben is often wrong, and Cleo paints every other slice."""
    rng = np.random.default_rng(0)
    for name in ("c0.nii", "c1.nii", "c2.nii"):
        write(tmp_path / "images" / name, np.float32(TRUTH + rng.normal(0, 0.1, (1, *TRUTH.shape))))
        anna, ben, cleo = (TRUTH ^ (rng.random(TRUTH.shape) < rate) for rate in (0.02, 0.25, 0.1))
        write(tmp_path / "<ben>" / name, ben)
        write(tmp_path / "cleo" / name, np.int16(np.where(cleo, 1, 9) * (np.arange(16) % 2)))
        if name != "c2.nii":
            write(tmp_path / "anna" / name, anna)
    return tmp_path


def prepared(root, **options):
    spec = load_dataset(dataset_file(root, **options))
    store = CaseStore(spec.cases, spec.classes, PLAN, root / "cache")
    store.prepare()
    return store


def test_skill_is_learnt_over_the_data_set(root):
    spec = load_dataset(dataset_file(root))
    raters = learn_raters(spec.cases, spec.classes)
    assert dict(zip(raters.names, raters.model.scans, strict=True)) == {"anna": 2, "<ben>": 3, "cleo": 3}
    assert [raters.names[i] for i in raters.model.dice[:, 1].argsort()] == ["<ben>", "cleo", "anna"]


def test_training_gets_better_labels_than_the_majority(root):
    store = prepared(root)
    for case, stored in zip(store.cases, store, strict=True):
        majority = read_annotation(case, store.classes, read_grid(case.image))
        assert stored.is_full_mask
        assert np.sum(stored.annotation != TRUTH) < np.sum(majority != TRUTH)


def test_without_the_key_sources_still_override_each_other(root):
    store = prepared(root, fusion="")
    assert learn_raters(store.cases, store.classes) is None
    alone = prepared(root, sources="{path: cleo, unlabelled: 0}", fusion="")
    assert np.array_equal(store[0].annotation[..., 1::2], alone[0].annotation[..., 1::2])


def test_training_takes_the_likeliest_class_of_the_label_model(root):
    store = prepared(root)
    raters, case = learn_raters(store.cases, store.classes), store.cases[2]
    soft = raters.model.fuse(read_votes(case, store.classes, read_grid(case.image), raters.names))
    np.testing.assert_array_equal(store[2].annotation, soft[1] > soft[0])


def test_where_all_abstain_nothing_is_labelled(root):
    (root / "copy").symlink_to(root / "cleo")
    spec = load_dataset(dataset_file(root, "[cleo, copy]", "fusion: label_model\nunlabelled: 0"))
    batches = TrainingBatches(spec.cases, spec.classes, PLAN, root / "cache")
    batches.prepare()
    label = cut_patch(batches.store[0], np.eye(4), (16, 16, 16)).label
    assert (label[..., ::2] == -1).all()
    assert (label[..., 1::2] >= 0).all()
    assert np.array_equal(batches[1]["label"], batches[1]["label"])


def test_a_change_to_one_case_renews_all(root):
    before = prepared(root)
    write(root / "anna" / "c1.nii", 1 - TRUTH.astype(np.uint8))
    assert not np.array_equal(prepared(root)[0].annotation, before[0].annotation)


@pytest.mark.parametrize("sources", ["anna", "[anna, anna, cleo]"])
def test_fusion_needs_different_sources(root, sources):
    with pytest.raises(InputError, match="two or more different sources"):
        load_dataset(dataset_file(root, sources, "fusion: label_model\nunlabelled: none"))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_report_shows_the_raters_and_the_bundle_does_not(root):
    train(dataset_file(root), out=root / "model", steps=2, device="cpu")
    assert "<td>&lt;ben&gt;</td><td>3</td>" in (root / "model.run" / "report.html").read_text("utf-8")
    assert not any(b"cleo" in file.read_bytes() for file in (root / "model").rglob("*") if file.is_file())
