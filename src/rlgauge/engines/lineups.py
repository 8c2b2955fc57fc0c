"""A policy for each seat of a game, acting together as the game's one policy."""

import fnmatch
import pickle
import re
from collections.abc import Hashable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any

import cloudpickle
import gymnasium

from rlgauge.core.data.nested_arrays import spaces_key
from rlgauge.core.data.records import Episode
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.agents import Agent, FitContext, FittedAgent
from rlgauge.core.interfaces.protocols import Batching, Env, Policy, Spaces
from rlgauge.core.randomness.seeds import stream_seed
from rlgauge.core.stand_in_env import StandInEnv
from rlgauge.core.text import listing
from rlgauge.engines.batches import allocate
from rlgauge.engines.context import LaneContext
from rlgauge.environments.copies import GameCopy
from rlgauge.policies.running.agents import entered

#: The seats of the two sides in cross-play.
HOME, AWAY = "<first side>", "<second side>"


def sides(agents: Sequence[Any]) -> dict[str, list[Any]]:
    """Splits agents into two teams by their names, or else into the first and the rest."""
    teams: dict[str, list[Any]] = {}
    for agent in agents:
        teams.setdefault(re.sub(r"[\W_]*\d+$", "", str(agent)), []).append(agent)
    home, away = teams.values() if len(teams) == 2 else (list(agents[:1]), list(agents[1:]))
    return {HOME: home, AWAY: away}


def matching(pattern: str, agents: Sequence[Any]) -> list[Any]:
    """Returns the agents that a name, a pattern with wildcards or a side stands for."""
    if pattern in (HOME, AWAY):
        return sides(agents)[pattern]
    exact = [agent for agent in agents if str(agent) == pattern]
    return exact or [agent for agent in agents if fnmatch.fnmatchcase(str(agent), pattern)]


@dataclass(frozen=True)
class Lineup:
    """The agent of a game.

    Attributes:
        seats: By an agent's name or a pattern, the position of its policy among the members.
        members: The policies.
        evaluated: The names or patterns of the seats whose mean return is the episode's.
        fitted: Once it is fitted, each agent's member as that was fitted to the seat.
    """

    seats: Mapping[str, int]
    members: tuple[Agent, ...]
    evaluated: tuple[str, ...] = ("*",)
    fitted: Mapping[Any, Agent] = field(default_factory=dict)

    def assign(self, agents: Sequence[Any]) -> dict[Any, int]:
        """Returns each agent's member. A whole name goes before a pattern."""
        names = listing([repr(str(agent)) for agent in agents], 8)
        for pattern in (*self.seats, *self.evaluated):
            if not matching(pattern, agents):
                raise InputError(f"It has no agent {pattern!r}. Its agents are {names}.")
        ordered = sorted(self.seats, key=lambda pattern: pattern in map(str, agents))
        seated = {a: self.seats[pattern] for pattern in ordered for a in matching(pattern, agents)}
        if empty := [repr(str(agent)) for agent in agents if agent not in seated]:
            raise InputError(
                f"No policy plays {listing(empty)}. Give one for each of {names}, such as 'random'."
            )
        return {agent: seated[agent] for agent in agents}

    def adapt(self, env: Env) -> Env:
        """Tells the meter whose returns count. Each seat gets its member's adapter later."""
        agents = list(env.action_space)  # type: ignore[call-overload]
        if seats := getattr(env, "seats", None):  # While a run is planned there is no meter.
            seats.evaluated = {a for p in self.evaluated for a in matching(p, agents)}
        return env

    def fit(self, context: FitContext) -> FittedAgent:
        """Fits each member to each kind of seat that it has."""
        by_kind: dict[Hashable, FittedAgent] = {}
        seats = {}
        for agent, (member, own, key) in self.places(context.spaces).items():
            try:
                if key not in by_kind:
                    by_kind[key] = member.fit(replace(context, spaces=own))
            except InputError as error:
                raise InputError(f"As {agent}: {error}") from error.__cause__
            seats[agent] = by_kind[key]
        positions = self.assign(list(seats))
        members = {positions[agent]: fitted for agent, fitted in reversed(seats.items())}
        kinds = by_kind.values()
        return FittedAgent(
            replace(self, fitted={agent: fitted.agent for agent, fitted in seats.items()}),
            (),
            caveats=tuple(dict.fromkeys(caveat for fitted in kinds for caveat in fitted.caveats)),
            is_inferred=any(fitted.is_inferred for fitted in kinds),
            members=members,
        )

    def build(self, spaces: Spaces) -> Policy:
        """Builds each member once for all its seats that are alike."""
        return _LineupPolicy(self, spaces)

    def places(self, spaces: Any) -> dict[Any, tuple[Agent, Spaces, Hashable]]:
        """Returns each agent's member, the spaces behind its adapter, and a key for both."""
        places: dict[Any, tuple[Agent, Spaces, Hashable]] = {}
        for agent, at in self.assign(list(spaces.action)).items():
            member = self.fitted.get(agent, self.members[at])
            adapted = member.adapt(
                gymnasium.Wrapper(StandInEnv(spaces.observation[agent], spaces.action[agent]))
            )
            own = Spaces(adapted.observation_space, adapted.action_space, agent)
            by_name = getattr(member, "tells_agents_apart", False)
            places[agent] = member, own, (at, spaces_key(own), agent if by_name else None)
        return places


class _SeatContext(LaneContext):
    game: LaneContext
    game_seed: int
    _copies = 0

    def copy_env(self) -> Any:
        self._copies += 1
        reseed = stream_seed(self.seed, f"copy {self._copies}")
        return GameCopy(self.game.env.unwrapped.env, reseed)  # type: ignore[attr-defined]


class _SeatState:
    """An agent within one episode."""

    def __init__(self, game: Any, agent: Any, member: Agent, policy: Policy, number: int) -> None:
        self.policy = policy
        self.pending: tuple[Any] | None = None
        self._stand_in = StandInEnv(game.env.observation_space[agent], game.env.action_space[agent])
        self._env = member.adapt(self._stand_in)
        # A stream of its own, or two random players would mirror each other.
        self._episode = Episode(0, number, stream_seed(game.seed, f"seat {agent}") % 2**31)
        self._agent, self._game, self._paid = agent, game, 0.0
        self._context: LaneContext | None = None

    def observe(self, observation: Any, info: Any) -> Any:
        """Passes what has happened since the agent's last turn through its adapter."""
        earned = self._game.env.seats.returns.get(self._agent, 0.0)
        if self._context is None:
            self._stand_in.result = observation, info
            observation, info = self._env.reset(seed=self._episode.seed)
            context = _SeatContext(
                self._env, self._episode, observation, info, False, self._game.remake
            )
            context.agent, context.game, context.game_seed = (
                self._agent,
                self._game,
                self._game.seed,
            )
            self.state, self._context = self.policy.start(context), context
        elif self._stand_in.action is not None:  # Otherwise it is being asked again.
            self._stand_in.result = observation, earned - self._paid, False, False, info
            self._context.last = self._context.step(self._stand_in.action)
        self._paid, self._stand_in.action = earned, None
        return self._context.last[0]

    def commit(self) -> Any:
        """Returns the action that was chosen, which is now to be taken."""
        assert self.pending is not None
        (self._stand_in.action,), self.pending = self.pending, None
        return self._stand_in.action


class _LineupPolicy:
    """Calls each member once for all its seats in all the live episodes."""

    reads = None

    def __init__(self, lineup: Lineup, spaces: Spaces) -> None:
        built: dict[Hashable, Policy] = {}
        self._seats: dict[Any, tuple[Agent, Policy]] = {}
        remembering: set[int] = set()
        positions = lineup.assign(list(spaces.action))  # type: ignore[call-overload]
        for agent, (member, own, key) in lineup.places(spaces).items():
            if key not in built or built[key].batching == "opaque":
                # An object that is `reset` has room for the memory of one seat only.
                is_taken = positions[agent] in remembering
                twin = pickle.loads(cloudpickle.dumps(member)) if is_taken else member
                built[key] = twin.build(own)
                if getattr(built[key], "is_reset", False):
                    remembering.add(positions[agent])
            self._seats[agent] = member, built[key]
        self._policies = list({id(p): p for _, p in self._seats.values()}.values())
        is_opaque = any(policy.batching == "opaque" for policy in self._policies)
        self.batching: Batching = "opaque" if is_opaque else "invariant"
        self._entered = ExitStack()

    def __enter__(self) -> None:
        for policy in self._policies:
            self._entered.enter_context(entered(policy))

    def __exit__(self, *error: Any) -> None:
        self._entered.close()

    def start(self, context: Any) -> tuple[Any, dict[Any, _SeatState]]:
        """Seats the agents. Those of one policy are numbered in turn, so as to fill its batch."""
        seats = {}
        for agent, (member, policy) in self._seats.items():
            mates = [other for other, (_, own) in self._seats.items() if own is policy]
            number = context.episode * len(mates) + mates.index(agent)
            seats[agent] = _SeatState(context, agent, member, policy, number)
        return context, seats

    def act(self, observations: Any, states: Sequence[tuple[Any, dict[Any, _SeatState]]]) -> Any:
        """Returns a dict of actions for each episode. After a failure, none is chosen twice."""
        waiting: dict[int, list[tuple[_SeatState, Any]]] = {}
        for shown, (context, seats) in zip(observations, states, strict=True):
            for agent, observation in shown.items():
                if agent not in seats:
                    raise InputError(f"No policy plays {agent!r}, which `possible_agents` lacks")
                if (seat := seats[agent]).pending is None:
                    seen = seat.observe(observation, context.info.get(agent) or {})
                    waiting.setdefault(id(seat.policy), []).append((seat, seen))
        for group in waiting.values():
            policy = group[0][0].policy
            batch = allocate(policy.reads, len(group))
            for row, (_, seen) in enumerate(group):
                batch[row] = seen
            actions = policy.act(batch[: len(group)], [seat.state for seat, _ in group])
            for (seat, _), action in zip(group, actions, strict=True):
                seat.pending = (action,)
        pairs = zip(observations, states, strict=True)
        return [{agent: seats[agent].commit() for agent in shown} for shown, (_, seats) in pairs]
