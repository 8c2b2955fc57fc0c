"""From the sums to estimates with verdicts, and to a ranking."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from rlgauge.offline.estimators.q_functions import Array
from rlgauge.offline.passes.log_passes import ROBUST, PolicyEstimates
from rlgauge.offline.reliability import verdicts
from rlgauge.offline.reliability.log_caveats import LogCaveats
from rlgauge.offline.results import OfflineRank, ValueEstimate
from rlgauge.results.summaries.estimates import Estimate, finite
from rlgauge.stats.resampling import percentile_interval

#: Of the reliable estimates the first of these is the one to go by. Taking the narrowest instead
#: would favour intervals that are too narrow.
PREFERRED = ("wdr", "fqe", "dr", "wpdis", "wis", "pdis", "is")


def resampled(values: Array, confidence: float, episodes: int) -> Estimate:
    """Returns the estimate in row 0, with the interval of the other rows."""
    if (mean := finite(values[0])) is None or episodes < 2:
        return Estimate(mean, None, None, episodes)
    low, high = percentile_interval(values[1:], confidence)
    return Estimate(mean, low, high, episodes)


def judged(
    policy: str, findings: PolicyEstimates, confidence: float, has_memory: bool, caveats: LogCaveats
) -> list[ValueEstimate]:
    """Returns a policy's estimates.

    Args:
        policy: Its name.
        findings: What the log shows.
        confidence: Of the intervals.
        has_memory: Whether its actions depend on more than the observation.
        caveats: Those of the log.
    """
    episodes = round(findings.sums.plain["count"][0])
    weights: dict[str, Any] = {}
    if "reward" in findings.sums.timed:
        with np.errstate(all="ignore"):
            weights = {name: finite(value) for name, value in findings.sums.diagnostics().items()}
    estimates = []
    for method, values in findings.values.items():
        result = resampled(values, confidence, episodes)
        caveat = caveats.fitted if method == "fqe" else caveats.weighted
        if method == "fqe":
            seen = findings.fit
            verdict, reason = verdicts.of_fit(seen, episodes, has_memory)
        else:
            seen = weights | (findings.fit if method in ROBUST else {})
            verdict, reason = (
                verdicts.of_weights(weights)
                if weights
                else ("doubtful", "there are no weights to judge it by")
            )
            if method not in PREFERRED:
                caveat = caveat or "nothing is known of this estimator's bias"
        if verdict != "unreliable" and result.ci_low is None:
            verdict, reason = "unreliable", "it has no finite value or interval"
        elif verdict == "reliable" and (caveat or _is_flat(result)):
            verdict = "doubtful"
            reason = caveat or "every episode gives the same, so rare outcomes may be unseen"
        ends = result.mean, result.ci_low, result.ci_high
        estimates.append(
            ValueEstimate(policy, method, *ends, weights.get("ess"), verdict, reason, seen)
        )
    return estimates


def _is_flat(result: Estimate) -> bool:
    assert result.ci_low is not None
    assert result.ci_high is not None
    # A fit stops a little short of its fixed point, which leaves a trace of width.
    return result.ci_high - result.ci_low <= 1e-7 * abs(result.ci_high)


def ranking(
    estimates: list[ValueEstimate],
    findings: Mapping[str, PolicyEstimates],
    floors: Mapping[str, float],
    confidence: float,
) -> list[OfflineRank]:
    """Orders the policies that have a reliable estimate, and puts the others after them."""
    reliable = {(e.policy, e.method) for e in estimates if e.verdict == "reliable"}
    chosen = {
        name: next((m for m in PREFERRED if (name, m) in reliable), None) for name in findings
    }
    values = {name: findings[name].values[method] for name, method in chosen.items() if method}
    order = sorted(values, key=lambda name: -values[name][0])
    standings: list[OfflineRank] = []
    for place, name in enumerate(order, 1):
        sums = findings[name].sums
        episodes = round(sums.plain["count"][0])
        with np.errstate(all="ignore"):
            others = [
                0,
                sums.mean("return"),
                *(values[other] for other in order[place : place + 1]),
            ]
        own, over_log, *over_next = (
            resampled(values[name] - x, confidence, episodes) for x in others
        )
        above = standings[-1] if standings else None
        is_tied = above and above.over_next and not (above.over_next.ci_low or 0) > 0
        rank = above.rank if above and is_tied else place
        gaps = over_log, next(iter(over_next), None)
        standings.append(OfflineRank(name, rank, chosen[name], own, *gaps, floors.get(name)))
    rest = (name for name in findings if name not in values)
    return standings + [
        OfflineRank(name, None, None, None, None, None, floors.get(name)) for name in rest
    ]
