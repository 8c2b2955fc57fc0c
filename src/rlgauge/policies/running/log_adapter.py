"""Puts logged episodes behind a policy's wrappers."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces as kinds
from gymnasium.envs.registration import EnvSpec

from rlgauge.core.data.nested_arrays import detached, mapped, rows_of, stacked
from rlgauge.core.data.step_columns import StepColumns
from rlgauge.core.errors import InputError
from rlgauge.core.interfaces.agents import Agent, FitContext, SampledStep
from rlgauge.core.interfaces.protocols import Spaces
from rlgauge.core.stand_in_env import StandInEnv


class LogAdapter:
    """Shows logged steps as a policy would have seen them.

    Args:
        agent: The policy.
        spaces: Those of the log.
        limit: The environment's step limit, which a time feature needs.

    Attributes:
        spaces: Those that the policy meets.
        has_wrappers: Whether anything stands between the two.
    """

    def __init__(self, agent: Agent, spaces: Spaces, limit: int | None) -> None:
        self._stand_in = StandInEnv(spaces.observation, spaces.action)
        self._stand_in.spec = EnvSpec("Log-v0", max_episode_steps=limit)
        self._adapted = agent.adapt(self._stand_in)
        self.has_wrappers = self._adapted is not self._stand_in
        self.spaces = Spaces(self._adapted.observation_space, self._adapted.action_space)

    def context(self, logged: StepColumns) -> FitContext:
        """Returns what a policy is fitted to, with some logged episodes as its real ones."""

        def sample(count: int, length: int, seat: object) -> list[list[SampledStep]]:
            steps = logged.select(np.arange(len(logged.ids)) < count)
            seen = rows_of(self.observations(steps), len(steps.rewards))
            masks: Any = [None] * len(seen) if steps.masks is None else steps.masks
            return [
                [
                    SampledStep(seen[at], {}, masks[at])
                    for at in range(first, first + min(own, length))
                ]
                for first, own in zip(steps.firsts, steps.lengths, strict=True)
            ]

        return FitContext(self.spaces, sample)

    def observations(self, steps: StepColumns) -> Any:
        """Returns what the policy sees, in the shapes and types of its space."""
        raw = _conformed(steps.observations, self._stand_in.observation_space)
        if not self.has_wrappers:
            return raw
        seen, stand_in = [], self._stand_in
        for row, time in enumerate(steps.times.tolist()):
            observation = mapped(lambda part, at=row: part[at], raw)  # type: ignore[misc]
            if time:
                stand_in.action = steps.actions[row - 1]
                stand_in.result = observation, steps.rewards[row - 1], False, False, {}
                seen.append(detached(self._adapted.step(stand_in.action)[0]))
            else:
                stand_in.result = observation, {}
                seen.append(detached(self._adapted.reset()[0]))
        return _conformed(stacked(seen), self.spaces.observation)


def _conformed(values: Any, space: Any) -> Any:
    if isinstance(space, kinds.Dict):
        return {key: _conformed(values[key], part) for key, part in space.spaces.items()}
    if isinstance(space, kinds.Tuple):
        parts = values if isinstance(values, tuple) else values.T
        return tuple(map(_conformed, parts, space.spaces))
    if values.dtype.kind == "U":
        return values
    if values[0].size != math.prod(space.shape):
        raise InputError(
            f"The log's observations have the shape {values.shape[1:]}, not {space.shape}."
        )
    return values.reshape(len(values), *space.shape).astype(space.dtype, copy=False)
