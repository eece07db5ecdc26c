import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from monai_weaksup.data.suspects import find_suspects
from monai_weaksup.ops.mixture import upper_posterior


def tally_of(losses, sizes=1000.0):
    sizes = np.broadcast_to(sizes, len(losses))
    rows = np.stack([sizes * (1 - np.asarray(losses)), sizes, sizes, np.ones_like(sizes)], -1)
    return np.stack([rows, rows], 1)


def named(tally, is_full_mask=True):
    return {suspect.case for suspect in find_suspects(tally, np.broadcast_to(is_full_mask, len(tally)))}


def test_the_mixture_finds_the_true_posterior():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.normal(0, 0.5, 70_000), rng.normal(3, 0.8, 30_000)])
    low, high = 0.7 * stats.norm.pdf(values, 0, 0.5), 0.3 * stats.norm.pdf(values, 3, 0.8)
    np.testing.assert_allclose(upper_posterior(values), high / (low + high), atol=0.01)


@given(st.lists(st.floats(-5, 5), min_size=1, max_size=30))
def test_the_upper_group_has_the_higher_mean(values):
    upper = upper_posterior(np.array(values))
    assert ((upper >= 0) & (upper <= 1)).all()
    assert upper @ (values - np.mean(values)) > -1e-3


@pytest.mark.parametrize(("usual", "spread"), [(0, 0), (0.005, 0.8), (0.12, 0.15), (0.6, 0.1)])
def test_clean_data_has_no_suspects(usual, spread):
    assert not named(tally_of(usual * np.random.default_rng(0).lognormal(0, spread, 200)))


@given(st.integers(0, 15), st.integers(0, 15))
def test_mild_mistakes_are_found_beside_gross_ones(mild, gross):
    losses = np.repeat([0.3, 0.9, 0.12], [mild, gross, 70])
    losses *= np.random.default_rng(mild).uniform(0.9, 1.1, len(losses))
    assert named(tally_of(losses)) == set(range(mild + gross))


@pytest.mark.parametrize("seed", range(5))
def test_among_widely_spread_losses_only_the_far_ones_are_suspect(seed):
    losses = np.append([0.95] * 12, (0.2 * np.random.default_rng(seed).lognormal(0, 0.4, 100)).clip(max=0.7))
    assert set(range(12)) <= named(tally_of(losses))
    assert len(named(tally_of(losses))) <= 12 + 10


def test_few_cases_are_not_judged():
    assert not named(tally_of([0.9] + [0.1] * 8))
    assert named(tally_of([0.9] + [0.1] * 9)) == {0}


def test_masks_are_not_held_to_the_standard_of_strokes():
    losses = [0.4] * 12 + [0.01] * 39 + [0.2, 0.4]
    assert named(tally_of(losses), np.arange(53) < 12) == {52}


def test_a_tiny_structure_may_have_a_poor_dice():
    assert named(tally_of([0.8, 0.8] + [0.1] * 20, [30.0] + [1000.0] * 21)) == {1}


def test_only_a_full_mask_is_wrong_to_leave_a_class_out():
    tally = tally_of([0.1] * 20)
    tally[3, 1, :2] = 0
    tally[4] = 0  # Not seen yet.
    assert (named(tally, True), named(tally, False)) == ({3}, set())
