"""Bounds on a mean that hold whatever the distribution, given a bound on the values.

After Waudby-Smith and Ramdas, arXiv 2010.09686. If the mean of values X >= 0 is at most m, a
gambler who stakes the share s on each, for a wealth of prod(1 + s (X / m - 1)), gains nothing in
expectation. By Markov's inequality the wealth reaches 1 / alpha with a chance of alpha at most.
The wealth here is the mean over a grid of shares, so the order of the values does not matter.
It is a martingale, so the bounds also hold when the values decide how many of them there are.
"""

import math

import numpy as np
from numpy.typing import NDArray

_SHARES = np.concatenate([2.0 ** -np.arange(1, 11), [0.75, 0.9, 0.99]])
_HALVINGS = 40


def lower_bound(values: NDArray[np.float64], confidence: float) -> float:
    """Returns a number that the mean of non-negative values, of shape [E], is at least."""
    needed = math.log(len(_SHARES) / (1 - confidence))
    distinct, counts = np.unique(values, return_counts=True)
    low, high = 0.0, float(values.mean())
    for _ in range(_HALVINGS if high > 0 else 0):
        gains = distinct / (middle := (low + high) / 2) - 1
        wealths = [np.log1p(share * gains) @ counts for share in _SHARES]
        low, high = (middle, high) if np.logaddexp.reduce(wealths) >= needed else (low, middle)
    return low


def bounded_interval(
    values: NDArray[np.float64], bounds: tuple[float, float], confidence: float
) -> tuple[float, float]:
    """Returns an interval for the mean of values, of shape [E], that lie within bounds."""
    (least, most), side = bounds, (1 + confidence) / 2
    above, below = np.maximum(values - least, 0), np.maximum(most - values, 0)
    return least + lower_bound(above, side), most - lower_bound(below, side)


def within(values: NDArray[np.float64], bounds: tuple[float, float]) -> bool:
    """Whether values keep to their bounds, give or take the rounding of a sum in float32."""
    slack = 1e-6 * (bounds[1] - bounds[0])
    return bool(((bounds[0] - slack <= values) & (values <= bounds[1] + slack)).all())
