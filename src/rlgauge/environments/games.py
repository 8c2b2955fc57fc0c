"""Environments with several agents, each shown as one whose observation and action are dicts.

An observation holds those agents that are to act now: all of them in a parallel game, and one in a
turn-based game. A step's own reward is 0, and the agents' are in `rewards`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlgauge.core.data.nested_arrays import detached
from rlgauge.core.errors import InputError, require, suggest
from rlgauge.core.identity.hashing import plain
from rlgauge.core.interfaces.protocols import Env
from rlgauge.environments.masks import read_mask
from rlgauge.environments.steps import plain_action

PREFIX = "pettingzoo:"


def is_game(env: Any) -> bool:
    """Whether an object is an environment of several agents."""
    if isinstance(env, gymnasium.Env):
        return _is_rllibs(env)
    return hasattr(env, "possible_agents")


def as_game(env: Any) -> "Game":
    """Returns the game of a PettingZoo environment, or of RLlib's MultiAgentEnv."""
    kind = (
        _RLlibGame if _is_rllibs(env) else _TurnBased if hasattr(env, "agent_iter") else _Parallel
    )
    return kind(env)


def _is_rllibs(env: Any) -> bool:
    return any(kind.__name__ == "MultiAgentEnv" for kind in type(env).__mro__)


class Game(gymnasium.Env[Any, Any]):
    """One instance of a game.

    Attributes:
        env: The user's environment.
        rewards: What each agent was paid by the last step.
    """

    def __init__(self, env: Any) -> None:
        self.env = env
        self.rewards: Mapping[Any, Any] = {}
        agents = list(env.possible_agents or getattr(env, "agents", ()))
        if not agents:
            raise InputError(f"{type(env).__name__} names no agents. Set its `possible_agents`.")
        self.observation_space, self.action_space = (
            spaces.Dict([(agent, self._space(role, agent)) for agent in agents])
            for role in ("observation", "action")
        )
        self._turn: tuple[Any, Any] = {}, {}

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        """Starts a game."""
        self._turn = self._begin(seed=seed, **({} if options is None else {"options": options}))
        return self._turn

    def step(self, action: Mapping[Any, Any]) -> Any:
        """Takes the agents' actions. An illegal one fails the episode rather than lose the game."""
        observations, infos = self._turn
        for agent, own in action.items():
            space = self.action_space[agent]  # type: ignore[index]
            if isinstance(space, spaces.Discrete):
                mask = read_mask(None, observations[agent], infos.get(agent))
                if not (space.contains(own) and (mask is None or mask[own - space.start])):
                    legal = space if mask is None else np.flatnonzero(mask).tolist()[:20]
                    raise InputError(
                        f"{agent} made the illegal move {own}, and the legal ones are {legal}. A "
                        "function gets them by taking `mask`, and a checkpoint under `masks`"
                    )
        numbers = {a: plain_action(own, self.action_space[a]) for a, own in action.items()}  # type: ignore[index]
        observations, self.rewards, over, cut, infos = self._advance(numbers)
        self._turn = observations, infos
        return observations, 0.0, over and not cut, over and cut, infos

    def render(self) -> Any:
        """Returns what the environment draws."""
        return self.env.render()

    def close(self) -> None:
        """Closes the environment."""
        self.env.close()

    def _space(self, role: str, agent: Any) -> Any:
        return getattr(self.env, f"{role}_space")(agent)

    def _begin(self, **keywords: Any) -> tuple[Any, Any]:
        raise NotImplementedError

    def _advance(self, actions: Mapping[Any, Any]) -> tuple[Any, Any, bool, bool, Any]:
        """Returns the observations, the rewards, whether it is over and was cut, and the infos."""
        raise NotImplementedError


class _Parallel(Game):
    def _begin(self, **keywords: Any) -> tuple[Any, Any]:
        observations, infos = self.env.reset(**keywords)
        return {agent: observations[agent] for agent in self.env.agents}, infos

    def _advance(self, actions: Mapping[Any, Any]) -> tuple[Any, Any, bool, bool, Any]:
        observations, rewards, terminated, truncated, infos = self.env.step(dict(actions))
        live = [a for a in self.env.agents if not (terminated.get(a) or truncated.get(a))]
        cut = any(truncated.values()) and not all(terminated.values())
        shown = {agent: observations[agent] for agent in live} or observations
        return shown, rewards, not live, cut, infos


class _TurnBased(Game):
    def _begin(self, **keywords: Any) -> tuple[Any, Any]:
        self.env.reset(**keywords)
        observations, _, infos = self._next_turn()
        return observations, infos

    def _advance(self, actions: Mapping[Any, Any]) -> tuple[Any, Any, bool, bool, Any]:
        (action,) = actions.values()
        self.env.step(action)
        rewards = dict(self.env.rewards)
        observations, cut, infos = self._next_turn()
        return observations, rewards, not self.env.agents, cut, infos

    def _next_turn(self) -> tuple[Any, bool, Any]:
        """A finished agent gets one more turn, in which it has to step None."""
        env, cut, final = self.env, False, {}
        infos = dict(env.infos)
        for _ in range(len(env.agents)):
            agent = env.agent_selection
            if not (env.terminations[agent] or env.truncations[agent]):
                return {agent: env.observe(agent)}, False, infos
            cut, final[agent] = not env.terminations[agent], env.observe(agent)
            env.step(None)
            if not env.agents:
                return final, cut, infos
        raise InputError("A finished agent does not leave `agents` when it steps None")


class _RLlibGame(Game):
    def _space(self, role: str, agent: Any) -> Any:
        return getattr(self.env, f"get_{role}_space")(agent)

    def _begin(self, **keywords: Any) -> tuple[Any, Any]:
        observations, infos = self.env.reset(**keywords)
        return observations, infos

    def _advance(self, actions: Mapping[Any, Any]) -> tuple[Any, Any, bool, bool, Any]:
        observations, rewards, terminated, truncated, infos = self.env.step(dict(actions))
        over = bool(terminated.get("__all__") or truncated.get("__all__"))
        if not over:
            gone = {agent for flags in (terminated, truncated) for agent in flags if flags[agent]}
            observations = {a: value for a, value in observations.items() if a not in gone}
        return observations, rewards, over, not terminated.get("__all__"), infos


@dataclass(frozen=True)
class PettingZooId:
    """A game from PettingZoo's registry: the parallel form, if it has one."""

    name: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def load(self) -> Any:
        """Imports PettingZoo, and returns it."""
        require("pettingzoo", "'pettingzoo>=1.28'", f"The environment {self.name}")
        import pettingzoo

        return pettingzoo

    def make(self) -> Env:
        """Returns a new instance."""
        zoo, given = self.load(), self.name.removeprefix(PREFIX)
        for kind, registry in (("parallel", zoo.parallel_registry), ("aec", zoo.aec_registry)):
            if given in registry:
                return as_game(zoo.make(kind, given, **detached(dict(self.kwargs))))
        short = {known.partition("/")[2]: known for known in zoo.aec_registry}
        near = (
            f" Did you mean {short[given]!r}?" if given in short else suggest(given, short.values())
        )
        raise InputError(f"PettingZoo has no environment {given!r}.{near}")

    def describe(self) -> dict[str, Any]:
        """Returns the identity."""
        return {"id": self.name, "kwargs": plain(self.kwargs)}
