"""The sums that the importance-sampling estimators need, to which each shard of a log adds.

w_t is the product of the ratios up to step t, G the return, and c an episode's count in a resample.
Weights stay logarithms until the largest at their time step has been taken out.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgauge.core.data.step_columns import StepColumns
from rlgauge.stats.resampling import resample_counts

Array = NDArray[np.float64]
_CHUNK_EPISODES, _CHUNK_CELLS = 512, 2**19


@dataclass(frozen=True)
class Resampling:
    """How a log is resampled, and the length T of its longest episode."""

    resamples: int
    seed: int
    longest: int


@dataclass
class WeightedSums:
    """Row 0 of each array is for the log itself, and row b for resample b.

    Attributes:
        plain: By name, sum c x for some value x of each episode. Of shape [1 + B].
        scale: The log of the largest weight at each time, of shape [T]. The rest are over it.
        timed: sum c w_t under "weight", and by name sum c w_t x_t. Of shape [1 + B, T].
        whole: sum c w_T G, of shape [1 + B].
        squares: sum w_T^2.
    """

    plain: dict[str, Array]
    scale: Array
    timed: dict[str, Array]
    whole: Array
    squares: float

    def add(self, other: "WeightedSums") -> None:
        """Takes in another shard's."""
        scale = np.maximum(self.scale, other.scale)
        ours, theirs = _relative(self.scale, scale), _relative(other.scale, scale)
        self.timed = {n: sums * ours + other.timed[n] * theirs for n, sums in self.timed.items()}
        self.plain = {name: values + other.plain[name] for name, values in self.plain.items()}
        self.whole = self.whole * ours[-1] + other.whole * theirs[-1]
        self.squares = self.squares * ours[-1] ** 2 + other.squares * theirs[-1] ** 2
        self.scale = scale

    def mean(self, name: str, over: str = "count") -> Array:
        """Returns the ratio of two plain sums."""
        return self.plain[name] / self.plain[over]

    def diagnostics(self) -> dict[str, float]:
        """Returns the effective sample size, and the mean weight with its standard error."""
        count, total = self.plain["count"][0], self.timed["weight"][0, -1]
        variance = max(0.0, self.squares - total**2 / count) / max(1, count - 1)
        largest = np.exp(self.scale[-1])
        return {
            "ess": total**2 / self.squares if total else 0.0,
            "mean_weight": largest * total / count,
            "mean_weight_error": largest * np.sqrt(variance / count),
            "largest_weight_share": 1 / total if total else np.nan,
        }


def sums_of(
    steps: StepColumns,
    resampling: Resampling,
    plain: Mapping[str, Array],
    log_ratios: Array | None = None,
    signals: Mapping[str, Array] | None = None,
) -> WeightedSums:
    """Sums a shard.

    Args:
        steps: The episodes.
        resampling: The same for every shard.
        plain: Values of shape [E]. With ratios, "return" must be among them.
        log_ratios: log(target / behaviour) at each step, if there is to be any weighting.
        signals: Values of shape [N], to be weighted step by step.
    """
    rows, times = 1 + resampling.resamples, resampling.longest if log_ratios is not None else 1
    values = np.column_stack([np.ones(len(steps.ids)), *plain.values()])
    totals, scale = np.zeros((rows, values.shape[1])), np.full(times, -np.inf)
    chunks = list(_chunks(steps))
    timed = {name: np.zeros((rows, times)) for name in ("weight", *(signals or ()))}
    sums = WeightedSums({}, scale, timed, np.zeros(rows), 0.0)
    weights = [
        _padded(log_ratios, steps, c).cumsum(axis=1) for c in chunks if log_ratios is not None
    ]
    for logs in weights:
        np.maximum(scale, np.pad(logs.max(axis=0), (0, times - logs.shape[1]), "edge"), out=scale)
    for at, chunk in enumerate(chunks):
        counts = resample_counts(steps.ids[chunk], resampling.resamples, resampling.seed).T
        totals += counts @ values[chunk]
        if weights:
            parts = [_padded(signal, steps, chunk) for signal in (signals or {}).values()]
            _weigh(sums, counts, weights[at], parts, plain["return"][chunk])
    sums.plain = dict(zip(["count", *plain], totals.T, strict=True))
    return sums


def _weigh(
    sums: WeightedSums, counts: Array, logs: Array, signals: list[Array], returns: Array
) -> None:
    length, scale = logs.shape[1], sums.scale
    weights, final = _relative(logs, scale[:length]), _relative(logs[:, -1], scale[-1])
    top = logs[:, -1].max()
    columns = [weights, *(weights * signal for signal in signals)]
    *blocks, rest = np.split(
        counts @ np.column_stack([*columns, final * returns, _relative(logs[:, -1], top)]),
        length * np.arange(1, len(columns) + 1),
        axis=1,
    )
    for total, block in zip(sums.timed.values(), blocks, strict=True):
        total[:, :length] += block
    sums.timed["weight"][:, length:] += rest[:, 1:] * _relative(top, scale[length:])
    sums.whole += rest[:, 0]
    sums.squares += float(final @ final)


def _chunks(steps: StepColumns) -> Iterator[NDArray[np.int64]]:
    """Yields episodes of like length, so that padding them to the longest wastes little."""
    order = np.argsort(steps.lengths, kind="stable")
    lengths, first = steps.lengths[order], 0
    while first < len(order):
        alike = int(np.searchsorted(lengths, 2 * lengths[first], "right"))
        most = max(1, min(_CHUNK_EPISODES, _CHUNK_CELLS // lengths[first]))
        last = min(alike, first + most)
        yield order[first:last]
        first = last


def _padded(values: Array, steps: StepColumns, chunk: NDArray[np.int64]) -> Array:
    times = np.arange(steps.lengths[chunk[-1]])
    rows = values.take(steps.firsts[chunk, None] + times, mode="clip")
    return np.where(times < steps.lengths[chunk, None], rows, 0.0)


def _relative(logs: Any, scale: Any) -> Array:
    """Where the largest weight is 0, so are all."""
    return np.asarray(np.exp(logs - np.where(np.isneginf(scale), 0.0, scale)))
