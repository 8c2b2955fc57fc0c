"""Whether a learning curve still rises. The unit is the checkpoint, of which there are C.

Successive checkpoints differ by far more than their episodes' error, so only their own scatter
shows what a change means.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rlgauge.stats.intervals import t_quantile

State = Literal["improving", "plateau", "regressed", "cannot tell"]
#: Each quarter needs two checkpoints to have a spread.
LEAST_CHECKPOINTS = 8
#: A plateau is this many evaluations running in which at most this share of the gain was added.
PATIENCE, FLAT = 5, 0.05
#: A regression gives back at least this share of the gain.
FALL = 0.1


class Trend(NamedTuple):
    """The last quarter of a curve against what came before.

    Attributes:
        window: The checkpoints in a quarter.
        change: The last quarter's mean less that of the one before.
        margin: How far that may be off, on one side, at 95%.
        gain: The last quarter's mean less the lowest of the first quarter.
        has_learned: Whether the gain is over 3 times the last quarter's deviation.
        fall: What the last quarter surely lacks of the best stretch of its length before it.
    """

    window: int
    change: float
    margin: float
    gain: float
    has_learned: bool
    fall: float

    @property
    def is_flat(self) -> bool:
        """Whether there was learning, and is surely next to none now."""
        return self.has_learned and self.change + self.margin < FLAT * self.gain


def trend(means: NDArray[np.float64]) -> Trend | None:
    """Returns the trend of a curve of the shape [C], unless it is too short."""
    if len(means) < LEAST_CHECKPOINTS:
        return None
    window = len(means) // 4
    last, spread = means[-window:], float(means[-window:].var(ddof=1))

    def margin(other: NDArray[np.float64], confidence: float) -> float:
        error = math.sqrt((spread + other.var(ddof=1)) / window)
        return t_quantile(2 * window - 2, confidence) * error

    stretches = np.lib.stride_tricks.sliding_window_view(means[:-window], window)
    peak, before = stretches[stretches.mean(axis=1).argmax()], stretches[-1]
    gain = float(last.mean() - means[:window].min())
    return Trend(
        window,
        float(last.mean() - before.mean()),
        margin(before, 0.9),
        gain,
        gain > 3 * math.sqrt(spread),
        float(peak.mean() - last.mean()) - margin(peak, 0.99),  # The peak was picked as such.
    )


def state_of(means: NDArray[np.float64], is_late: bool) -> State:
    """Judges a curve. Before half of the budget is spent, a flat stretch is often a pause."""
    if not (now := trend(means)):
        return "cannot tell"
    if now.fall > FALL * max(now.gain + now.fall, 0):
        return "regressed"
    recent = (trend(means[: len(means) - back]) for back in range(PATIENCE))
    if is_late and all(then and then.is_flat for then in recent):
        return "plateau"
    return "improving" if now.change > now.margin else "cannot tell"
