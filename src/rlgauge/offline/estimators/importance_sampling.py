"""The six estimators that weigh logged episodes, each as a function of the log's sums.

There are n episodes of up to T steps. In episode i, w_it is the product of the ratios of the target
policy's probabilities to the behaviour policy's up to step t, r_it is the reward, and G_i is the
discounted return. An episode that has ended pays nothing, and keeps its last weight.

Each function returns an array of the shape [1 + B]: the estimate, and then its B resamples.
"""

from collections.abc import Callable

import numpy as np

from rlgauge.offline.estimators.weighted_sums import Array, WeightedSums


def importance_sampling(sums: WeightedSums, gamma: float) -> Array:
    """IS = (1 / n) sum_i w_iT G_i.

    It is unbiased, and its variance can grow exponentially with T (Precup, Sutton and Singh, 2000).
    """
    return np.asarray(sums.whole * np.exp(sums.scale[-1]) / sums.plain["count"])


def weighted_importance_sampling(sums: WeightedSums, gamma: float) -> Array:
    """WIS = sum_i w_iT G_i / sum_i w_iT.

    It is consistent, and stays within the logged returns (Precup, Sutton and Singh, 2000).
    """
    return sums.whole / sums.timed["weight"][:, -1]


def per_decision_importance_sampling(sums: WeightedSums, gamma: float) -> Array:
    """PDIS = sum_t gamma^t (1 / n) sum_i w_it r_it.

    A reward is weighted only by the decisions before it (Precup, Sutton and Singh, 2000).
    """
    return _per_decision_mean(sums, "reward", gamma)


def weighted_per_decision_importance_sampling(sums: WeightedSums, gamma: float) -> Array:
    """WPDIS = sum_t gamma^t (sum_i w_it r_it / sum_i w_it).

    This is the form that is normalized at each step (Thomas and Brunskill, 2016).
    """
    return _per_decision_weighted_mean(sums, "reward", gamma)


def doubly_robust(sums: WeightedSums, gamma: float) -> Array:
    """DR = (1 / n) sum_i V_i0 + sum_t gamma^t (1 / n) sum_i w_it d_it.

    Here d_it = r_it - Q_it + gamma V_i,t+1 is the residual of a model of Q. The estimate is
    unbiased for any fixed model, and a better one lowers its variance (Jiang and Li, 2016).
    """
    return sums.mean("start") + _per_decision_mean(sums, "residual", gamma)


def weighted_doubly_robust(sums: WeightedSums, gamma: float) -> Array:
    """WDR = (1 / n) sum_i V_i0 + sum_t gamma^t (sum_i w_it d_it / sum_i w_it).

    It is DR with the weights normalized at each step (after Thomas and Brunskill, 2016).
    """
    return sums.mean("start") + _per_decision_weighted_mean(sums, "residual", gamma)


ESTIMATORS: dict[str, Callable[[WeightedSums, float], Array]] = {
    "is": importance_sampling,
    "wis": weighted_importance_sampling,
    "pdis": per_decision_importance_sampling,
    "wpdis": weighted_per_decision_importance_sampling,
    "dr": doubly_robust,
    "wdr": weighted_doubly_robust,
}


def _discounts(sums: WeightedSums, gamma: float) -> Array:
    return gamma ** np.arange(len(sums.scale), dtype=np.float64)


def _per_decision_mean(sums: WeightedSums, signal: str, gamma: float) -> Array:
    """The sums are relative to the largest weight at each step, which is put back here."""
    discounts = _discounts(sums, gamma)
    factors = np.where(discounts > 0, np.exp(sums.scale + np.log(discounts)), 0)
    return sums.timed[signal] @ factors / sums.plain["count"]


def _per_decision_weighted_mean(sums: WeightedSums, signal: str, gamma: float) -> Array:
    return (sums.timed[signal] / sums.timed["weight"]) @ _discounts(sums, gamma)
