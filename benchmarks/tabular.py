"""Gymnasium's tabular tasks, with exact values by dynamic programming and logs made by NumPy."""

import gymnasium as gym
import numpy as np


class TabularTask:
    """Each array is by [state, action, outcome]."""

    def __init__(self, env_id, horizon, **kwargs):
        env = gym.make(env_id, **kwargs).unwrapped
        self.horizon, self.starts = horizon, np.asarray(env.initial_state_distrib, float)
        most = max(len(outcomes) for actions in env.P.values() for outcomes in actions.values())
        table = np.zeros((env.observation_space.n, env.action_space.n, most, 4))
        for state, actions in env.P.items():
            for action, outcomes in actions.items():
                table[state, action, : len(outcomes)] = outcomes
        self.chances, following, self.rewards, ends = np.moveaxis(table, -1, 0)
        self.following, self.ends = following.astype(int), ends.astype(bool)

    def backup(self, values, gamma):
        return (self.chances * (self.rewards + gamma * ~self.ends * values[self.following])).sum(2)

    def value(self, policy, gamma):
        values = np.zeros(len(policy))
        for _ in range(self.horizon):
            values = (policy * self.backup(values, gamma)).sum(axis=1)
        return self.starts @ values

    def epsilon_greedy(self, epsilon):
        """Returns the probabilities of a policy that is otherwise optimal."""
        q = np.zeros(self.chances.shape[:2])
        for _ in range(500):
            q = self.backup(q.max(axis=1), 0.99)
        return np.eye(q.shape[1])[q.argmax(axis=1)] * (1 - epsilon) + epsilon / q.shape[1]

    def log(self, policy, episodes, seed):
        """Returns the columns of a log, in the order of its episodes."""
        rng = np.random.default_rng(seed)

        def draw(chances):
            below = chances.cumsum(axis=1)[:, :-1] < rng.random((len(chances), 1))
            return below.sum(axis=1)

        ids, states = np.arange(episodes), rng.choice(len(self.starts), episodes, p=self.starts)
        steps = []
        for time in range(self.horizon):
            actions = draw(policy[states])
            at = states, actions, draw(self.chances[states, actions])
            ended = self.ends[at]
            steps.append(
                {
                    "episode_id": ids,
                    "t": np.full(len(ids), time),
                    "obs": states,
                    "action": actions,
                    "reward": self.rewards[at],
                    "next_obs": self.following[at],
                    "terminated": ended,
                    "truncated": ~ended & (time == self.horizon - 1),
                    "action_prob": policy[states, actions],
                }
            )
            ids, states = ids[~ended], self.following[at][~ended]
            if not len(ids):
                break
        columns = {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        order = np.argsort(columns["episode_id"], kind="stable")
        return {name: column[order] for name, column in columns.items()}
