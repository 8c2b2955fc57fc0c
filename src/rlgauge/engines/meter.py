"""Measures an episode where it happens: above the task's wrappers, below the policy's."""

import sys
from collections import Counter
from math import isfinite
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TimeLimit

from rlgauge.core.errors import InputError
from rlgauge.core.protocols import Context, Env, Step, Trajectory
from rlgauge.core.records import Episode, Row
from rlgauge.core.structures import checksum, detached, stacked
from rlgauge.engines.condition import Condition
from rlgauge.engines.reset_options import reset_options
from rlgauge.metrics.info import InfoFold, number

_StepResult = tuple[Any, float, bool, bool, dict[str, Any]]
#: They find nothing in Gymnasium's own environments, and cost three calls a step.
_CHECKERS = (OrderEnforcing, PassiveEnvChecker)


class Meter(gymnasium.Wrapper[Any, Any, Any, Any]):
    """Counts one episode, and alone decides when it is over.

    Attributes:
        length: The steps so far.
        done: Whether the episode has ended or been cut.
        options: What `reset` is given.
        context: The policy's view of the episode, once that has started.
    """

    context: Context | None = None

    def __init__(self, env: Env, condition: Condition, episode: Episode) -> None:
        super().__init__(env)
        self._episode = episode
        self._measures = condition.measures
        self._gamma = condition.measures.gamma
        self._is_discounted = self._gamma != 1
        self._watched = condition.measures.watched
        self._limit = condition.max_steps or sys.maxsize
        if type(env) is TimeLimit:  # The meter counts steps anyway, so that call can be saved.
            self._limit, env = min(self._limit, env._max_episode_steps), env.env
        while type(env) in _CHECKERS and condition.task.is_stock:
            env = env.env  # type: ignore[attr-defined]
        self._step = env.step
        self._is_seeded = False
        self.options = reset_options(condition.reset_options, episode.options)
        self.length = 0
        self.done = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts the episode. The first reset gets its seed even if a wrapper above dropped it."""
        if not self._is_seeded:
            seed, self._is_seeded = self._episode.seed, True
        result = (
            self.env.reset(seed=seed, options=self.options)
            if self.options
            else self.env.reset(seed=seed)
        )
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError("`reset` must return (observation, info), or else take no seed")
        self.length, self.done = 0, False
        self._total = self._discounted = 0.0
        self._discount = 1.0
        self._fold: InfoFold | None = None
        self._fingerprint = checksum(result[0])
        self._next_stop = 1
        return result

    def step(self, action: Any) -> _StepResult:
        """Takes a step and counts it. This is the hottest code in the package."""
        if self.done:  # An adapter that repeats actions went past the end.
            return self._last
        observation, reward, terminated, truncated, info = self._step(action)
        reward = float(reward) if isinstance(reward, float) else number(reward, "The reward")
        self._total = total = self._total + reward
        if not isfinite(total):
            raise InputError(
                f"The reward is not finite: {reward if not isfinite(reward) else total}"
            )
        if self._is_discounted:
            self._discounted += self._discount * reward
            self._discount *= self._gamma
        length = self.length + 1
        if info and not self._watched.isdisjoint(info):
            self._fold = self._fold or InfoFold(self._measures.info, self._measures.success_keys)
            self._fold.update(info, length)
        self.length = length
        if terminated or truncated or length == self._next_stop:
            # Sampling steps 1, 2, 4, ... and the last tells episodes apart at almost no cost.
            self._fingerprint = checksum(observation, self._fingerprint)
            self._next_stop = min(2 * length, self._limit)
            truncated = truncated or length == self._limit
            if terminated or truncated:
                self.done = True
                self._last: _StepResult = (observation, 0.0, terminated, truncated, info)
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        """Does nothing, since the environment may outlive the episode."""

    def row(self, seconds: float) -> Row:
        """Returns the finished episode's row."""
        return Row(
            self._episode,
            seconds,
            None,
            self._total,
            self._discounted if self._is_discounted else self._total,
            self.length,
            bool(self._last[2]),
            bool(self._last[3]),
            self._fingerprint,
            None,
            self._metrics() or None,
        )

    def _metrics(self) -> dict[str, float]:
        return self._fold.result(self.length) if self._fold else {}


class WatchedMeter(Meter):
    """A meter that also shows each step to the user's own metrics."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts the episode and its metrics."""
        observation, info = super().reset(seed=seed, options=options)
        self._observation = detached(observation)
        self._custom = [(metric, metric.start()) for metric in self._measures.custom]
        return observation, info

    def step(self, action: Any) -> _StepResult:
        """Takes a step, and hands the metrics a copy of it."""
        if self.done:
            return self._last
        taken = detached(action)
        result = observation, reward, terminated, truncated, info = super().step(action)
        before, self._observation = self._observation, detached(observation)
        flags = bool(terminated), bool(truncated)
        step = Step(before, taken, reward, self._observation, *flags, detached(info))
        for _, fold in self._custom:
            fold.update(step)
        return result

    def _metrics(self) -> dict[str, float]:
        values = super()._metrics()
        for metric, fold in self._custom:
            for name, value in metric.finish(fold).items():
                if name in values:
                    raise InputError(f"Two metrics give a value called {name!r}")
                values[name] = value
        return values


class RecordingMeter(WatchedMeter):
    """A meter that also keeps every step."""

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Starts the episode and its record."""
        result = super().reset(seed=seed, options=options)
        self._record = Trajectory([self._observation])
        self._masks: list[Any] = []
        return result

    def step(self, action: Any) -> _StepResult:
        """Takes a step, and keeps it."""
        if self.done:
            return self._last
        self._masks.append(self.context.mask() if self.context else None)
        self._record.actions.append(detached(action))
        result = super().step(action)
        self._record.observations.append(self._observation)
        self._record.rewards.append(result[1])
        return result

    def row(self, seconds: float) -> Row:
        """Returns the row, with the columns of a log."""
        row, record = super().row(seconds), self._record
        is_last = np.arange(self.length) == self.length - 1
        seen = stacked(record.observations)
        seen = np.column_stack(seen) if isinstance(seen, tuple) else seen
        columns = {}
        for key, part in seen.items() if isinstance(seen, dict) else [("", seen)]:
            columns[f"obs.{key}".rstrip(".")], columns[f"next_obs.{key}".rstrip(".")] = (
                part[:-1],
                part[1:],
            )
        columns |= {
            "action": np.array(record.actions, self.action_space.dtype).reshape(
                -1, *self.action_space.shape or ()
            )
        }
        columns |= {
            "reward": np.array(record.rewards),
            "terminated": is_last & bool(row.terminated),
        }
        columns["truncated"] = is_last & bool(row.truncated)
        if known := [mask for mask in self._masks if mask is not None]:
            columns["action_mask"] = np.stack(
                [np.ones_like(known[0]) if m is None else m for m in self._masks]
            )
        return row._replace(trajectory=columns)


class GameMeter(Meter):
    """Also counts each agent's return. A step's reward is the mean of the evaluated seats'.

    Attributes:
        evaluated: Those agents, as the line-up has set them.
        returns: Of each agent that has acted or been paid.
    """

    evaluated: set[Any]

    def __init__(self, env: Env, condition: Condition, episode: Episode) -> None:
        super().__init__(env, condition, episode)
        self.returns: dict[Any, float] = {}
        self._turns: Counter[Any] = Counter()
        self._step = self._play

    def _play(self, action: Any) -> Any:
        observation, _, terminated, truncated, info = self.env.step(action)
        rewards = dict.fromkeys(action, 0.0) | dict(self.env.rewards)  # type: ignore[attr-defined]
        self._turns.update(action.keys())
        total = 0.0
        for agent, reward in rewards.items():
            reward = number(reward, f"The reward of {agent}")
            self.returns[agent] = self.returns.get(agent, 0.0) + reward
            if not isfinite(self.returns[agent]):
                raise InputError(f"The reward of {agent} is not finite: {reward}")
            total += reward if agent in self.evaluated else 0.0
        return observation, total / len(self.evaluated), terminated, truncated, info

    def row(self, seconds: float) -> Row:
        """Returns the row. Seats whose agents never appeared do not count in its mean."""
        order = [agent for agent in self.action_space if agent in self.returns]  # type: ignore[attr-defined]
        if not (counted := [self.returns[agent] for agent in order if agent in self.evaluated]):
            raise InputError("None of the evaluated agents took part in the episode")
        mean = sum(counted) / len(counted)
        discounted = self._discounted * len(self.evaluated) / len(counted)
        return (
            super()
            .row(seconds)
            ._replace(
                episode_return=mean,
                discounted_return=discounted if self._is_discounted else mean,
                agents=[
                    {"agent": str(a), "episode_return": self.returns[a], "length": self._turns[a]}
                    for a in order
                ],
            )
        )


class _WatchedGameMeter(GameMeter, WatchedMeter):
    pass


class _ObservedMeter(WatchedMeter):
    """Shows each step to an observer, unless it is a planner's copy that steps."""

    def __init__(self, env: Env, condition: Condition, episode: Episode) -> None:
        super().__init__(env, condition, episode)
        self._observer = condition.observer

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_observer": None}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        result = super().reset(seed=seed, options=options)
        if self._observer:
            self._observer.begin(self.env, *result)
        return result

    def step(self, action: Any) -> _StepResult:
        if self.done or not self._observer:
            return super().step(action)
        taken = detached(action)
        self._observer.step(taken, result := super().step(action))
        return result


class _ObservedGameMeter(GameMeter, _ObservedMeter):
    pass


def meter_for(env: Env, condition: Condition, episode: Episode) -> Meter:
    """Returns the cheapest meter that measures all that the condition asks for."""
    if condition.recording is not None:
        return RecordingMeter(env, condition, episode)
    kinds: tuple[type[Meter], ...] = Meter, WatchedMeter, _ObservedMeter
    if condition.task.kind == "game":
        kinds = GameMeter, _WatchedGameMeter, _ObservedGameMeter
    kind = kinds[2 if condition.observer else bool(condition.measures.custom)]
    return kind(env, condition, episode)
