"""Small networks and environments for the tests of other frameworks' policies."""

import itertools

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from torch import nn

import rlgauge
from tests import envs


def mlp(*sizes, activation=nn.Tanh):
    torch.manual_seed(0)
    layers = []
    for size, following in itertools.pairwise(sizes):
        layers += [nn.Linear(size, following), activation()]
    return nn.Sequential(*layers[:-1])


class Constant(nn.Module):
    """Returns the same values for every row, or what `finish` makes of them."""

    def __init__(self, values, finish=None):
        super().__init__()
        self.values = nn.Parameter(torch.tensor(values, dtype=torch.float32))
        self.finish = finish

    def forward(self, observations):
        values = self.values.expand(len(observations), -1)
        return self.finish(values) if self.finish else values


class Masked(envs.PaysAction):
    """The first of three actions is illegal, as a method, the info or the observation says."""

    def __init__(self, where="info", mask=(0, 1, 1), length=2):
        super().__init__(length, action_space=spaces.Discrete(3))
        self.where, self.mask = where, np.array(mask, np.int8)
        if where == "method":
            self.action_masks = lambda: self.mask.astype(bool)
        if where == "observation":
            parts = {"observation": envs.NUMBER, "action_mask": spaces.MultiBinary(3)}
            self.observation_space = spaces.Dict(parts)

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], self.info()

    def observe(self):
        plain = super().observe()
        return (
            {"observation": plain, "action_mask": self.mask}
            if self.where == "observation"
            else plain
        )

    def info(self):
        return {"action_mask": self.mask} if self.where == "info" else {}


def actions_taken(policy, env, **options):
    """The actions of each episode, in the order of the seeds, as the environment got them."""
    taken = {}

    class Recorder(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            self.actions = taken[seed] = []
            return self.env.reset(seed=seed, options=options)

        def step(self, action):
            self.actions.append(np.array(action))
            return self.env.step(action)

    results = rlgauge.evaluate(policy, env, **{"seeds": [3, 4, 5], **options}, wrappers=Recorder)
    return [np.array(taken[seed]) for seed in results.episodes["seed"].to_pylist()]


def by_hand(make_env, make_actor, seeds=(3, 4, 5), steps=1000):
    """The actions of the obvious loop. `make_actor` returns one episode's function."""
    episodes = []
    for seed in seeds:
        env = gym.make(make_env) if isinstance(make_env, str) else make_env()
        act, actions, done = make_actor(), [], False
        observation, _ = env.reset(seed=seed)
        while not done and len(actions) < steps:
            actions.append(np.array(act(observation)))
            observation, _, terminated, truncated, _ = env.step(actions[-1][()])
            done = terminated or truncated
        episodes.append(np.array(actions))
    return episodes


def assert_same_actions(found, expected, tolerance=1e-4):
    assert [len(actions) for actions in found] == [len(actions) for actions in expected]
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, theirs.reshape(ours.shape), atol=tolerance)


def assert_same_bits(policy, env, episodes=40, **options):
    """The first promise: whatever the lanes and workers, and as a prefix of a longer run."""
    whole = rlgauge.evaluate(policy, env, episodes=episodes, **options)
    assert len(set(whole.returns)) > 1
    for count, placement in [
        (3, {"lanes": 1}),
        (episodes, {"lanes": 7}),
        (episodes - 1, {"workers": 2}),
    ]:
        part = rlgauge.evaluate(policy, env, episodes=count, **placement, **options)
        assert part.episodes.equals(whole.episodes.slice(0, count)), placement
    return whole
