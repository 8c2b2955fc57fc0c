"""Intervals that hold at every round of a run, and the episodes at which the rounds end."""

import functools
import math
from collections.abc import Iterator

#: The first look. With fewer episodes, the spread is too poorly known.
FIRST_ROUND = 30
_GROWTH = 0.2
#: Between looks a path may cross a boundary unseen, which is as if the boundary were further out
#: by 0.5826 of a step's deviation (Siegmund's correction). On a log scale each step is at least
#: log(1 + growth) long.
_UNSEEN = 0.5826 * math.sqrt(math.log1p(_GROWTH))


def looks(first: int, cap: int) -> Iterator[int]:
    """Yields the episodes done by the end of each round: a fifth more each time."""
    while first < cap:
        yield first
        first += math.ceil(first * _GROWTH)
    yield cap


def anytime_quantile(freedom: float, confidence: float) -> float:
    """Returns what takes the t quantile's place if every one of `looks` may be the last.

    This is Lai's confidence sequence (1976; see Wang and Ramdas, arXiv 2310.03722). For normal
    values, the chance that from the m-th on Student's statistic ever passes

        sqrt((E - 1) (((E / m) (1 + a^2 / (m - 1))^m)^(1 / E) - 1))

    is at most 2 (1 - F(a) + a f(a)), where F and f are those of t with m - 1 degrees of freedom.
    """
    count = freedom + 1
    first = min(FIRST_ROUND, int(count))
    if first < 3:
        return math.inf
    start = first * math.log1p(_first_quantile(first - 1, confidence) ** 2 / (first - 1))
    return math.sqrt(freedom * math.expm1((math.log(count / first) + start) / count)) - _UNSEEN


@functools.cache
def _first_quantile(freedom: int, confidence: float) -> float:
    """Solves for a, by halving on a log scale."""
    from scipy.special import beta, stdtr

    low, high = 1e-3, 1e12
    for _ in range(60):
        a = math.sqrt(low * high)
        density = (1 + a * a / freedom) ** (-(freedom + 1) / 2) / beta(0.5, freedom / 2)
        chance = 2 * (stdtr(freedom, -a) + a * density / math.sqrt(freedom))
        low, high = (a, high) if chance > 1 - confidence else (low, a)
    return high
