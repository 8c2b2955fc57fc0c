"""The rows of a comparison. What cannot be known is None."""

from dataclasses import dataclass

from rlgauge.stats.contrasts import Verdict


@dataclass(frozen=True)
class Difference:
    """One policy against another.

    Attributes:
        a: The policy that the verdict is about.
        b: The other.
        condition: The condition's name, or None for the mean over all of them.
        difference: The mean of a less that of b.
        ci_low: The lower end of its interval.
        ci_high: The upper end.
        verdict: "better", "worse", "equivalent" or "undecided".
        paired: Whether both are taken on the same starts.
        episodes: Those of each policy that went into it, or the fewer.
        more_episodes: If undecided, about how many more on each condition would settle it.
        incomplete: Whether either has failed episodes, which leaves it undecided.
        worst_condition: Over all conditions, the one where a fares worst against b.
    """

    a: str
    b: str
    condition: str | None
    difference: float | None
    ci_low: float | None
    ci_high: float | None
    verdict: Verdict
    paired: bool
    episodes: int
    more_episodes: int | None
    incomplete: bool
    worst_condition: str | None


@dataclass(frozen=True)
class PolicyRank:
    """A policy's place among the others.

    Attributes:
        policy: Its name.
        condition: The condition's name, or None for the mean over all of them.
        rank: The best place that it may hold: 1, plus those that are surely better.
        last_rank: The worst. Policies whose ranges overlap may be tied.
        mean: Its own mean.
        ci_low: The lower end of that one's interval.
        ci_high: The upper end.
        incomplete: Whether it has failed episodes.
        worst_condition: Over all conditions, the one with its worst mean.
        worst_mean: That mean.
    """

    policy: str
    condition: str | None
    rank: int
    last_rank: int
    mean: float | None
    ci_low: float | None
    ci_high: float | None
    incomplete: bool
    worst_condition: str | None
    worst_mean: float | None
