"""A mean with its interval."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rlgauge.stats.intervals import mean_interval, moments


@dataclass(frozen=True)
class Estimate:
    """A mean over some episodes, and its interval. What cannot be known is None."""

    mean: float | None
    ci_low: float | None
    ci_high: float | None
    episodes: int


def estimate(values: NDArray[np.float64], confidence: float) -> Estimate:
    """Returns the mean of some values. One that is not finite leaves it unknown."""
    if not len(values) or not np.isfinite(values).all():
        return Estimate(None, None, None, len(values))
    low, high = mean_interval(values, confidence) or (None, None)
    return Estimate(moments(values)[0], finite(low), finite(high), len(values))


def finite(value: Any) -> float | None:
    """Returns a number as JSON can hold it."""
    return float(value) if value is not None and math.isfinite(value) else None
