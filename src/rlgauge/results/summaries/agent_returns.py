"""The returns of a game by agent and by policy, and of cross-play by pair."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from rlgauge.results.store.manifest import CellRecord, Manifest
from rlgauge.results.summaries.estimates import Estimate, estimate


@dataclass(frozen=True)
class Matchup:
    """One policy against another, over both seatings. What cannot be known is None.

    Attributes:
        policy: Whose return it is.
        opponent: Who held the other seats.
        condition: The condition's name.
        episodes: The seeds on which both seatings were played.
        incomplete: Whether some seeds are missing, having failed or not run.
        mean: The mean over those seeds of its mean return in the two.
        ci_low: The lower end of its interval.
        ci_high: The upper end.
    """

    policy: str
    opponent: str
    condition: str
    episodes: int
    incomplete: bool
    mean: float | None
    ci_low: float | None
    ci_high: float | None


def seat_returns(table: pa.Table, agents: Sequence[str]) -> NDArray[np.float64]:
    """Returns each episode's mean return over some agents. It is NaN where none of them played."""
    column = table["agents"].combine_chunks()
    seats, rows = column.flatten(), column.value_parent_indices().to_numpy()
    chosen = np.isin(seats.field("agent").to_numpy(zero_copy_only=False), agents)
    rows, values = rows[chosen], seats.field("episode_return").to_numpy()[chosen]
    with np.errstate(invalid="ignore"):
        return np.bincount(rows, values, len(table)) / np.bincount(rows, minlength=len(table))


def seat_estimates(
    cell: CellRecord, table: pa.Table, confidence: float
) -> tuple[dict[str, Estimate], dict[str, Estimate]]:
    """Returns the mean return of each agent, and of each policy over its seats."""

    def of(agents: list[str]) -> Estimate:
        returns = seat_returns(table, agents)
        return estimate(returns[~np.isnan(returns)], confidence)

    by_policy = {
        policy: of(_held_by(cell, policy)) for policy in dict.fromkeys(cell.seats.values())
    }
    return {agent: of([agent]) for agent in cell.seats}, by_policy


def matchups(manifest: Manifest, tables: Sequence[pa.Table]) -> list[Matchup]:
    """Returns both views of each pair of policies that has met in both seatings."""
    games: dict[Any, tuple[CellRecord, pa.Table]] = {}
    for cell, table in zip(manifest.cells, tables, strict=True):
        if (record := manifest.policies[cell.policy]).cross_play:
            names = list(record.members) or [cell.policy]  # One, if it plays against itself.
            games[names[0], names[-1], cell.condition] = cell, table
    found = []
    for (policy, opponent, condition), there in games.items():
        if back := games.get((opponent, policy, condition)):
            count = min(len(there[1]), len(back[1]))
            both = [seat_returns(t.slice(0, count), _held_by(c, policy)) for c, t in (there, back)]
            means = np.mean(both, axis=0)
            result = estimate(means[~np.isnan(means)], manifest.confidence)
            incomplete = result.episodes < len(there[0].numbers)
            ends = result.mean, result.ci_low, result.ci_high
            found.append(Matchup(policy, opponent, condition, result.episodes, incomplete, *ends))
    return found


def _held_by(cell: CellRecord, policy: str) -> list[str]:
    return [agent for agent, own in cell.seats.items() if own == policy]
