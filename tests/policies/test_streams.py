import itertools
from collections import Counter

from scipy import stats

from rlgauge.policies.running.streams import choices


def test_choices_are_uniform_and_independent_within_and_across_episodes():
    episodes = [list(itertools.islice(choices(seed, -1, 3), 40)) for seed in range(500)]
    along = Counter(pair for own in episodes for pair in zip(own[::2], own[1::2], strict=True))
    across = Counter(zip(*(itertools.chain(*episodes[at::2]) for at in (0, 1)), strict=True))
    for pairs in (along, across):
        assert set(pairs) == set(itertools.product([-1, 0, 1], repeat=2))
        assert stats.chisquare(list(pairs.values())).pvalue > 0.001
