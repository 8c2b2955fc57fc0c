"""The shape of a distribution, and how bad its bad episodes are."""

import numpy as np
from numpy.typing import NDArray

from rlgauge.stats.intervals import moments


def histogram(values: NDArray[np.float64], bins: int = 10) -> list[int]:
    """Counts finite values in equal bins from the least to the most. Equal ones are in the last."""
    halves = values / 2  # Their range cannot overflow.
    reach = halves.max() - halves.min()
    shares = (halves - halves.min()) / reach if reach else np.ones(len(values))
    return np.bincount(np.minimum(shares * bins, bins - 1).astype(int), minlength=bins).tolist()  # type: ignore[no-any-return]


def worst_tenth_mean(values: NDArray[np.float64]) -> float:
    """Returns the mean of the ceil(E / 10) lowest of the values, whose shape is [E]."""
    return moments(np.sort(values)[: -(-len(values) // 10)])[0]
