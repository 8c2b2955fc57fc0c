import numpy as np
from scipy import stats

from rlgauge.core.randomness.seeds import FIRST_RESERVED_INDEX, episode_seeds, stream


def test_seeds_are_distinct_and_within_31_bits():
    indices = np.concatenate([np.arange(1_000_000), FIRST_RESERVED_INDEX + np.arange(1000)])
    seeds = episode_seeds(0, indices)
    assert len(np.unique(seeds)) == len(indices)
    assert 0 <= seeds.min() < seeds.max() < 2**31


def test_a_seed_depends_on_its_index_and_not_on_the_others():
    assert episode_seeds(5, [70, 3]).tolist() == episode_seeds(5, np.arange(100))[[70, 3]].tolist()


def test_neighbouring_roots_give_unrelated_lists():
    lists = [episode_seeds(root, np.arange(1000)) for root in (-1, 0, 1, 2**80)]
    assert len(np.unique(lists)) == 4000
    assert np.abs(np.corrcoef(lists) - np.eye(4)).max() < 4 / np.sqrt(1000)


def test_seeds_are_even_in_their_high_and_their_low_bits():
    seeds = episode_seeds(0, np.arange(16_000))
    for part in (seeds % 16, seeds >> 27):
        assert stats.chisquare(np.bincount(part)).pvalue > 1e-3


def test_a_stream_is_not_the_one_that_the_environment_gets():
    draws = [g.random() for g in (stream(7, "policy"), stream(7, "x"), np.random.default_rng(7))]
    assert len(set(draws)) == 3
    assert stream(7, "policy").random() == draws[0]
