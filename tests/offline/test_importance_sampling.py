"""Two episodes, worked by hand at gamma = 1/2.

episode  ratios  weights  rewards  residuals  V_0  return
0        2, 2    2, 4     1, 2     1, -2      3    2
1        1/2     1/2      4        2          1    4
"""

import numpy as np
import pytest

from rlgauge.core.data.step_columns import StepColumns
from rlgauge.offline.estimators.importance_sampling import ESTIMATORS
from rlgauge.offline.estimators.weighted_sums import Resampling, sums_of


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("is", (4 * 2 + 4 / 2) / 2),
        ("wis", (4 * 2 + 4 / 2) / 4.5),
        ("pdis", (2 * 1 + 4 / 2) / 2 + (4 * 2) / 2 / 2),
        ("wpdis", (2 * 1 + 4 / 2) / 2.5 + (4 * 2) / 4.5 / 2),
        ("dr", 2 + (2 * 1 + 2 / 2) / 2 + (4 * -2) / 2 / 2),
        ("wdr", 2 + (2 * 1 + 2 / 2) / 2.5 + (4 * -2) / 4.5 / 2),
    ],
)
def test_each_estimator(method, expected):
    rewards, nothing = np.array([1.0, 2, 4]), np.zeros(3)
    steps = StepColumns(np.arange(2), np.array([2, 1]), np.ones(2, bool), nothing, nothing, rewards)
    sums = sums_of(
        steps,
        Resampling(resamples=0, seed=0, longest=2),
        {"return": np.array([2.0, 4]), "start": np.array([3.0, 1])},
        np.log([2, 2, 0.5]),
        {"reward": rewards, "residual": np.array([1.0, -2, 2])},
    )
    assert ESTIMATORS[method](sums, 0.5) == pytest.approx([expected])
