import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import ndimage

from monai_weaksup.data.label_model import LabelModel, majority_vote

any_votes = arrays(np.int16, st.tuples(*[st.integers(1, 5)] * 3), elements=st.integers(-1, 2))


def blobs(seed, size=48):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(size, size)), 4, mode="wrap")
    return np.digitize(field, np.quantile(field, [0.4, 0.7]))


def flipped(truth, rates, seed=0):
    rng = np.random.default_rng(seed)
    return np.stack(
        [(truth + (rng.random(truth.shape) < r) * rng.integers(1, 3, truth.shape)) % 3 for r in rates]
    )


def test_it_recovers_the_tables_that_made_the_votes():
    rng, rates = np.random.default_rng(0), np.array([0.05, 0.2, 0.4])
    scans = (flipped(rng.integers(3, size=(60, 60)), rates, seed) for seed in range(1, 9))
    expected = [np.where(np.eye(3), 1 - rate, rate / 2) for rate in rates]
    model = LabelModel.fit(scans, classes=3)
    np.testing.assert_allclose(model.tables, expected, atol=0.025)
    np.testing.assert_allclose(model.dice.mean(1), 1 - rates, atol=0.02)


def test_it_beats_the_majority_and_staple():
    votes = flipped(truth := blobs(0), [0.1, 0.3, 0.4])
    staple = sitk.MultiLabelSTAPLE([sitk.GetImageFromArray(vote.astype(np.uint8)) for vote in votes], 0)
    fused = LabelModel.fit([votes], classes=3).fuse(votes).argmax(0)
    others = majority_vote(votes), sitk.GetArrayFromImage(staple)
    assert np.mean(fused != truth) < min(np.mean(other != truth) for other in others) / 2


def test_abstaining_costs_a_source_no_skill():
    scans = [flipped(blobs(seed), [0.05, 0.1, 0.3], seed) for seed in range(6)]
    whole = LabelModel.fit(scans, classes=3)
    for index, votes in enumerate(scans):
        votes[:2, ::2] = -1  # Two sources skip the very same rows.
        if index % 2:
            votes[0] = -1
    model = LabelModel.fit(scans, classes=3)
    assert model.scans.tolist() == [3, 6, 6]
    np.testing.assert_allclose(model.dice[:, 1:], whole.dice[:, 1:], atol=0.05)
    np.testing.assert_allclose(model.coverage[:2, 1:], 0.5, atol=0.05)


def test_a_heuristic_that_knows_one_class_counts():
    truth = blobs(1, 96)
    seeds = np.where((truth == 2) & (np.random.default_rng(5).random(truth.shape) < 0.5), 2, -1)
    votes = np.stack([*flipped(truth, [0.35, 0.35]), seeds])
    with_it, without = (LabelModel.fit([v], classes=3).fuse(v).argmax(0) != truth for v in (votes, votes[:2]))
    assert with_it[seeds == 2].mean() < without[seeds == 2].mean() / 2
    assert with_it.mean() < without.mean()
    assert np.isnan(LabelModel.fit([votes], classes=3).dice[2]).tolist() == [True, True, False]


def test_strokes_neither_erase_a_mask_nor_each_other():
    truth = blobs(2, 96)
    strokes = np.stack([np.where(np.arange(96) % 9 == start, truth, -1) for start in (0, 0, 4)])
    for votes in (strokes, strokes[1:], np.stack([truth, *np.where(strokes > 0, strokes, -1)])):
        soft = LabelModel.fit([votes], classes=3).fuse(votes)
        assert np.array_equal(np.where(soft.any(0), soft.argmax(0), -1), votes.max(0))


def test_sources_that_divide_the_scans_between_them_keep_their_labels():
    small, large = np.minimum(blobs(0), 1), blobs(1)
    scans = [np.stack([small, np.full_like(small, -1)]), np.stack([np.full_like(large, -1), large])]
    model = LabelModel.fit(scans, classes=3)
    assert model.scans.tolist() == [1, 1]
    assert np.isnan(model.dice).all()
    assert np.array_equal(model.fuse(scans[1]), np.eye(3)[:, large])


def test_sources_that_each_know_one_class_keep_their_labels():
    truth = blobs(0)
    votes = np.stack([np.where(truth == k, k, -1) for k in range(3)])
    assert np.array_equal(LabelModel.fit([votes], classes=3).fuse(votes), np.eye(3)[:, truth])


def test_strokes_that_agree_with_a_mask_make_it_no_less_sure():
    truth = blobs(2, 96)
    votes = np.stack([truth, np.where((np.arange(96) % 6 == 0) & (truth > 0), truth, -1)])
    model = LabelModel.fit([votes], classes=3)
    np.testing.assert_allclose(model.fuse(votes), np.eye(3)[:, truth], atol=0.02)
    assert model.dice[:, 1:].min() > 0.98


def test_a_point_that_nobody_disputes_survives():
    model = LabelModel.fit([flipped(blobs(0), [0.05, 0.1, 0.2])], classes=3)
    votes = np.zeros((3, 9, 9), int)
    votes[:, 4, 4] = 2
    assert np.array_equal(model.fuse(votes).argmax(0), votes[0])


def test_thick_slices_are_not_mixed():
    scans = [flipped(blobs(seed), [0.1, 0.2, 0.3], seed) for seed in range(3)]
    model = LabelModel.fit(scans, classes=3)
    together = model.fuse(np.stack(scans, -1), spacing=(1, 1, 10))
    assert np.array_equal(together[..., 1].argmax(0), model.fuse(scans[1]).argmax(0))


@given(any_votes)
def test_soft_labels_sum_to_one_exactly_where_somebody_votes(votes):
    soft = LabelModel.fit([votes], classes=3).fuse(votes)
    assert soft.min() >= 0
    np.testing.assert_allclose(soft.sum(0), votes.max(0) >= 0, atol=1e-5)


@given(any_votes)
def test_the_order_of_the_sources_does_not_matter(votes):
    forward, backward = (LabelModel.fit([v], classes=3).fuse(v) for v in (votes, votes[::-1]))
    np.testing.assert_allclose(forward, backward, atol=1e-3)


@given(any_votes)
def test_the_majority_is_the_first_of_the_commonest_votes(votes):
    cast = ([vote for vote in voxel if vote >= 0] for voxel in votes.reshape(len(votes), -1).T.tolist())
    assert majority_vote(votes).ravel().tolist() == [max(c, key=c.count, default=-1) for c in cast]


@pytest.mark.parametrize(
    "scans",
    [
        [],
        [np.full((3, 4), 3)],
        [np.zeros((3, 4))],
        [np.zeros(3, int)],
        [np.eye(2, dtype=int), np.eye(3, dtype=int)],
    ],
)
def test_bad_votes_are_refused(scans):
    with pytest.raises(ValueError, match=r"[Vv]otes"):
        LabelModel.fit(scans, classes=3)


def test_other_sources_than_those_fitted_are_refused():
    with pytest.raises(ValueError, match="3 sources"):
        LabelModel.fit([np.eye(3, dtype=int)], classes=2).fuse(np.eye(2, dtype=int))
