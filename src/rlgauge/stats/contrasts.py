"""Weighted sums of means, such as a difference or an average over conditions, with intervals.

Episodes that share a start are not independent. Each has a key, and the error is summed by key.
With equal keys that is the paired t interval, and with none in common it is Welch's.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Self

from rlgauge.stats.betting import bounded_interval
from rlgauge.stats.confidence_sequences import anytime_quantile
from rlgauge.stats.intervals import moments, t_quantile, widened

Verdict = Literal["better", "worse", "equivalent", "undecided"]
#: The normal quantile for a power of 80%.
_POWER = 0.8416


@dataclass(frozen=True, eq=False)
class WeightedMean:
    """`weight` times the mean of some values, each with the key of its start. Shapes are [E]."""

    keys: NDArray[np.int64]
    values: NDArray[np.float64]
    weight: float = 1.0

    def at(self, rows: NDArray[np.int64] | NDArray[np.bool_] | slice) -> Self:
        """Returns the term of only some episodes."""
        return replace(self, keys=self.keys[rows], values=self.values[rows])

    def times(self, factor: float) -> Self:
        """Returns the term with another weight."""
        return replace(self, weight=self.weight * factor)


@dataclass(frozen=True)
class ConfidenceLevel:
    """What an interval is to withstand.

    Attributes:
        confidence: Its coverage.
        anytime: Whether the number of episodes may have depended on the values.
        bounds: The least and the most that a value can be. They make the interval guaranteed.
    """

    confidence: float
    anytime: bool = False
    bounds: tuple[float, float] | None = None

    def shared_by(self, intervals: float) -> Self:
        """Returns the level at which so many intervals hold together, by Bonferroni's rule."""
        return replace(self, confidence=1 - (1 - self.confidence) / max(1, intervals))


class Contrast(NamedTuple):
    """A sum, its standard error and its interval. Too few episodes leave the ends infinite."""

    value: float
    error: float = math.nan
    low: float = -math.inf
    high: float = math.inf

    def verdict(self, margin: float | None = None) -> Verdict:
        """Judges a difference. One that is surely within the margin does not count."""
        if margin and -margin < self.low and self.high < margin:
            return "equivalent"
        return "better" if self.low > 0 else "worse" if self.high < 0 else "undecided"

    def growth_to_decide(self, margin: float | None = None) -> float:
        """Returns how many times the episodes give a verdict 4 times in 5, if `value` is right."""
        gap = max(abs(self.value), (margin or 0) - abs(self.value))
        reach = (self.high - self.low) / 2 + _POWER * self.error
        return (reach / gap) * (reach / gap) if gap else math.inf


def average(terms: Sequence[WeightedMean]) -> list[WeightedMean]:
    """Returns the terms of a mean in which each of some terms counts alike."""
    return [term.times(1 / len(terms)) for term in terms]


def total(terms: Iterable[WeightedMean]) -> float:
    """Returns the sum alone."""
    return sum(term.weight * moments(term.values)[0] for term in terms)


def paired(a: WeightedMean, b: WeightedMean) -> tuple[WeightedMean, WeightedMean] | None:
    """Returns both on the starts that they share, unless those are under half of the fewer."""
    fewer = min(len(a.keys), len(b.keys))
    if np.array_equal(a.keys[:fewer], b.keys[:fewer]):
        return a.at(slice(fewer)), b.at(slice(fewer))
    _, in_a, in_b = np.intersect1d(a.keys, b.keys, return_indices=True)
    return (a.at(in_a), b.at(in_b)) if 2 * len(in_a) >= fewer else None


def contrast(terms: Sequence[WeightedMean], level: ConfidenceLevel) -> Contrast:
    """Returns the sum of some terms, none of which is empty."""
    groups: dict[bytes, list[WeightedMean]] = {}
    for term in terms:
        groups.setdefault(term.keys.tobytes(), []).append(term)
    sums = [
        WeightedMean(group[0].keys, np.sum([term.weight * term.values for term in group], axis=0))
        for group in groups.values()
    ]
    value, count = total(sums), min(len(term.values) for term in sums)
    error, skewness, freedom = _spread(sums) if count > 1 else (math.nan, 0.0, 0.0)
    if level.bounds:
        confidence, ends = level.shared_by(len(sums)).confidence, np.zeros(2)
        for group, summed in zip(groups.values(), sums, strict=True):
            low, high = np.sort(np.outer([t.weight for t in group], level.bounds)).sum(axis=0)
            ends += bounded_interval(summed.values, (low, high), confidence)
        return Contrast(value, error, *ends.tolist())
    if count < 2:
        return Contrast(value)
    quantile = (anytime_quantile if level.anytime else t_quantile)(freedom, level.confidence)
    if math.isinf(quantile):
        return Contrast(value, error)
    return Contrast(value, error, *widened(value, error, skewness, quantile))


def _spread(terms: Sequence[WeightedMean]) -> tuple[float, float, float]:
    """Returns the standard error of the sum, the sum's skewness and the degrees of freedom."""
    counts = np.array([len(term.values) for term in terms])
    parts = [
        (term.values - moments(term.values)[0]) / math.sqrt(count * (count - 1))
        for term, count in zip(terms, counts.tolist(), strict=True)
    ]
    freedom = float(counts.min() - 1)
    if not (scale := max(float(np.abs(part).max()) for part in parts)):
        return 0.0, 0.0, freedom
    by_key = np.concatenate(parts) / scale
    if len(terms) > 1:
        keys, rows = np.unique(np.concatenate([t.keys for t in terms]), return_inverse=True)
        by_key = np.bincount(rows, by_key).astype(np.float64)
        if len(keys) == counts.sum():  # Welch and Satterthwaite.
            variances = np.array([np.sum((part / scale) ** 2) for part in parts])
            freedom = float(variances.sum() ** 2 / np.sum(variances**2 / (counts - 1)))
    variance = float(by_key @ by_key)
    skewness = float(np.sum(by_key**3)) / variance**1.5 if variance else 0.0
    return math.sqrt(variance) * scale, skewness, freedom
