"""How bad the bad episodes are."""

import numpy as np
from numpy.typing import NDArray

from rlgauge.stats.intervals import moments


def worst_tenth_mean(values: NDArray[np.float64]) -> float:
    """Returns the mean of the ceil(E / 10) lowest of the values, whose shape is [E]."""
    return moments(np.sort(values)[: -(-len(values) // 10)])[0]
