import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from monai_weaksup import InputError
from monai_weaksup.data import TrainingBatches, load_dataset, make_plan
from monai_weaksup.data.sampling import store
from monai_weaksup.data.sampling.augmentation import random_pose
from plans import plan_with


def sparse_case(foreground=(1,)):
    strokes = np.full((60, 60, 20), -1)
    strokes[50, 50, 15] = 0
    for value in foreground:
        strokes[0, 5 * value, 0] = value
    return np.random.default_rng(0).random(strokes.shape), strokes


def batches_of(path, **changes):
    dataset = load_dataset(path)
    plan = plan_with(make_plan(dataset, steps=40), patch_size=[8, 8, 8], **changes)
    return TrainingBatches(dataset.cases, dataset.classes, plan, path.parent / "cache")


def test_every_patch_of_a_large_sparse_volume_holds_a_label(make_dataset):
    batches = list(batches_of(make_dataset([sparse_case()])))
    assert len(batches) == 40
    for batch in batches:
        assert (torch.maximum(batch["label"], batch["propagated"]).flatten(1).max(1).values >= 0).all()
        assert (batch["label"] >= 0).flatten(1).sum(1).max() <= 1


def test_a_batch_depends_on_seed_and_step_alone_in_memory_or_on_disk(make_dataset, monkeypatch):
    path = make_dataset([sparse_case()] * 2)
    in_memory = batches_of(path)
    expected = [in_memory[step] for step in range(4)]
    monkeypatch.setattr(store, "_CASES_IN_MEMORY", 0)
    on_disk = batches_of(path)
    torch.testing.assert_close(on_disk[3], expected[3], rtol=0, atol=0)
    assert isinstance(on_disk.store[0].image.base, np.memmap)
    assert not torch.equal(batches_of(path, seed=1)[3]["image"], expected[3]["image"])


def test_an_edited_annotation_is_prepared_again(make_dataset):
    image, strokes = sparse_case()
    batches_of(make_dataset([(image, strokes)])).prepare()
    strokes[30, 30, 10] = 1
    edited = batches_of(make_dataset([(image, strokes)]))
    edited.prepare()
    assert (edited.store[0].annotation == 1).sum() == 2


def test_a_class_is_unknown_in_strokes_that_leave_it_out_and_absent_from_a_full_mask(make_dataset):
    image, strokes = sparse_case()
    cases = [sparse_case((1, 2)), (image, strokes), (image, strokes.clip(min=0))]
    batches = batches_of(
        make_dataset(cases, classes="{background: 0, a: 1, b: 2}", extra="if_missing: {b: absent}")
    )
    batches.prepare()
    unknown = [(~case.known).tolist() for case in batches.store]
    assert unknown == [[False] * 3, [False, False, True], [False] * 3]


@pytest.mark.parametrize(("erased", "message"), [(0, "'background'. Paint background"), (1, "marks 'a'")])
def test_a_class_that_no_case_marks_is_refused(make_dataset, erased, message):
    image, strokes = sparse_case()
    with pytest.raises(InputError, match=message):
        batches_of(make_dataset([(image, np.where(strokes == erased, -1, strokes))])).prepare()


@given(st.integers(0, 999))
def test_poses_never_mirror_and_leave_thick_slices_in_their_planes(seed):
    thin, thick = (random_pose(np.random.default_rng(seed), plan_with(spacing=(z, 1, 1))) for z in (1.5, 8))
    assert min(np.linalg.det(thin), np.linalg.det(thick)) > 0
    np.testing.assert_allclose([thick[0], thick[:, 0]], [[1, 0, 0]] * 2, atol=1e-12)
