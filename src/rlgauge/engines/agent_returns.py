"""Counts each agent's return in a game."""

from collections import Counter
from math import isfinite
from typing import Any

from rlgauge.core.data.records import Row
from rlgauge.core.errors import InputError
from rlgauge.metrics.info import number


class SeatReturns:
    """Steps a game for a meter. A step's reward is the mean of the evaluated seats'.

    Attributes:
        evaluated: Those agents, as the line-up has set them.
        returns: Of each agent that has acted or been paid.
    """

    def __init__(self, game: Any) -> None:
        self._game = game
        self._turns: Counter[Any] = Counter()
        self.evaluated: set[Any] = set(game.action_space)
        self.returns: dict[Any, float] = {}

    def step(self, action: Any) -> Any:
        """Takes the agents' actions."""
        observation, _, terminated, truncated, info = self._game.step(action)
        rewards = dict.fromkeys(action, 0.0) | dict(self._game.rewards)
        self._turns.update(action.keys())
        total = 0.0
        for agent, reward in rewards.items():
            reward = number(reward, f"The reward of {agent}")
            self.returns[agent] = self.returns.get(agent, 0.0) + reward
            if not isfinite(self.returns[agent]):
                raise InputError(f"The reward of {agent} is not finite: {reward}")
            total += reward if agent in self.evaluated else 0.0
        return observation, total / len(self.evaluated), terminated, truncated, info

    def completed(self, row: Row, is_discounted: bool) -> Row:
        """Adds the agents to a row. Seats whose agents never appeared do not count in its mean."""
        order = [agent for agent in self._game.action_space if agent in self.returns]
        if not (counted := [self.returns[agent] for agent in order if agent in self.evaluated]):
            raise InputError("None of the evaluated agents took part in the episode")
        assert row.discounted_return is not None
        mean = sum(counted) / len(counted)
        discounted = row.discounted_return * len(self.evaluated) / len(counted)
        agents = [
            {"agent": str(a), "episode_return": self.returns[a], "length": self._turns[a]}
            for a in order
        ]
        return row._replace(
            episode_return=mean,
            discounted_return=discounted if is_discounted else mean,
            agents=agents,
        )
