"""Who sits where, in a suite whose environments have several agents."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rlgauge.core.errors import InputError, holds_tensors
from rlgauge.core.identity.hashing import identify
from rlgauge.engines.lineups import AWAY, HOME, Lineup, matching
from rlgauge.policies.protocol import LoadedPolicy
from rlgauge.results.store.manifest import PolicyRecord
from rlgauge.results.summaries.summary import weakest
from rlgauge.runner.planning.names import distinct_names
from rlgauge.runner.planning.policies import PolicyPlan
from rlgauge.suite.specs import PolicySpec, Suite


@dataclass(frozen=True)
class SeatedPolicy:
    """A policy of the suite, and the seat that a mapping in its entry gives it, if any."""

    plan: PolicyPlan
    entry: PolicySpec
    seat: str | None = None


def members_of(spec: PolicySpec) -> list[tuple[str | None, PolicySpec]]:
    """Returns the seats and the policies of an entry. They inherit its settings."""
    if not isinstance(spec.source, Mapping) or holds_tensors(spec.source):
        return [(None, spec)]
    shared = {k: v for k, v in spec.given().items() if k not in ("source", "name", "evaluated")}
    members: list[tuple[str | None, PolicySpec]] = []
    for seat, given in spec.source.items():
        if not isinstance(given, PolicySpec):
            given = PolicySpec(**given) if isinstance(given, Mapping) else PolicySpec(given)
        members.append((str(seat), PolicySpec(**shared | given.given())))
    return members


def line_up(
    seatings: Sequence[SeatedPolicy], agents: Sequence[Any] | None, suite: Suite
) -> list[PolicyPlan]:
    """Returns what plays each episode: the policies themselves, or line-ups of them.

    Args:
        seatings: The suite's policies.
        agents: Those of its first environment, or None if that has only one.
        suite: The suite.
    """
    if agents is None:
        if suite.cross_play or suite.evaluated or any(seating.seat for seating in seatings):
            raise InputError(
                "A mapping of agents to policies, `cross_play` and `evaluated` need an environment "
                "with several agents. Check `env`."
            )
        return [seating.plan for seating in seatings]
    named = [s.entry.name for s in seatings if not s.seat]
    # Policies that are named after agents take those seats.
    is_mapping = all(named) and any(matching(str(name), agents) for name in named)
    own_names = distinct_names(
        [s.plan.own_names if is_mapping and not s.seat else s.plan.names for s in seatings]
    )
    first: dict[str, str] = {}  # One policy in several seats has one name.
    for seating, name in zip(seatings, own_names, strict=True):
        first.setdefault(seating.plan.record.hash, name)
    names = {
        id(s): (not (s.seat or is_mapping) and s.entry.name) or first[s.plan.record.hash]
        for s in seatings
    }

    def lineup(
        seats: Mapping[str, SeatedPolicy], evaluated: Any, name: str | None = None
    ) -> PolicyPlan:
        return _plan(
            {k: (s.plan, names[id(s)]) for k, s in seats.items()}, evaluated or ["*"], name
        )

    free = [seating for seating in seatings if not seating.seat]
    plans = []
    for _, group in itertools.groupby((s for s in seatings if s.seat), key=lambda s: id(s.entry)):
        seats = {str(seating.seat): seating for seating in group}
        entry = next(iter(seats.values())).entry
        plans.append(lineup(seats, entry.evaluated or suite.evaluated, entry.name))
    if suite.cross_play:
        if len(free) < 2 or is_mapping or len(agents) < 2:
            raise InputError("`cross_play` needs two or more agents, and policies without seats.")
        pairs = (pair for a, b in itertools.combinations(free, 2) for pair in ((a, b), (b, a)))
        return plans + [lineup({HOME: a, AWAY: b}, [HOME]) for a, b in pairs]
    if is_mapping:
        return [*plans, lineup({str(s.entry.name): s for s in free}, suite.evaluated)]
    return plans + [lineup({"*": s}, s.entry.evaluated or suite.evaluated) for s in free]


def _plan(
    seats: Mapping[str, tuple[PolicyPlan, str]], evaluated: list[str], name: str | None
) -> PolicyPlan:
    members = {label: plan for plan, label in seats.values()}
    labels = list(members)
    agent = Lineup(
        {seat: labels.index(label) for seat, (_, label) in seats.items()},
        tuple(plan.loaded.agent for plan in members.values()),
        tuple(evaluated),
    )
    records = {label: plan.record for label, plan in members.items()}
    hashes = [[seat, plan.record.hash] for seat, (plan, _) in seats.items()]
    identity = {"kind": "line-up", "seats": hashes, "evaluated": evaluated}
    first = next(iter(members.values()))
    is_alone = len(members) == 1
    record = PolicyRecord(
        hash=identify(identity, None),
        identity=identity,
        source=", ".join(f"{seat}={plan.record.source}" for seat, (plan, _) in seats.items()),
        recipe={
            "source": {seat: plan.record.recipe for seat, (plan, _) in seats.items()},
            "evaluated": evaluated,
        },
        actions="sampled" if any(r.actions == "sampled" for r in records.values()) else "greedy",
        reproducibility=weakest(*(r.reproducibility for r in records.values())),
        members=records,
        cross_play=list(seats) == [HOME, AWAY],
        warnings=[warning for r in records.values() for warning in r.warnings],
        **{k: getattr(first.record, k) for k in ("algorithm", "run", "step") if is_alone},
    )
    normalizers = tuple(n for plan in members.values() for n in plan.loaded.normalizers)
    loaded = LoadedPolicy(
        agent,
        identity,
        uses=frozenset().union(*(plan.loaded.uses for plan in members.values())),
        normalizers=normalizers,
        env=first.loaded.env if is_alone else None,
    )
    names = [name] if name else [" vs ".join(labels), record.source]
    label = first.env_label if is_alone else None
    return PolicyPlan(first.location, names, names, loaded, record, env_label=label)
