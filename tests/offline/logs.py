"""Small logs whose answers are known."""

import functools

import numpy as np
import pytest

import rlgauge
from benchmarks.tabular import TabularTask
from tests.support import ROOT

WEIGHTED = ["is", "wis", "pdis", "wpdis"]


def shared(*parts):
    path = ROOT.parent.joinpath("shared", "data", *parts)
    if not path.exists():
        pytest.skip(f"{path} is absent")
    return path


def rows_of(*episodes, prob=0.5, cut=False):
    """Each episode is a list of (state, action, reward)."""
    return [
        {
            "episode_id": number,
            "t": time,
            "obs": state,
            "action": action,
            "reward": float(reward),
            "action_prob": prob,
            "terminated": time == len(steps) - 1 and not cut,
            "truncated": time == len(steps) - 1 and cut,
        }
        for number, steps in enumerate(episodes)
        for time, (state, action, reward) in enumerate(steps)
    ]


@functools.cache
def lake(horizon=100):
    return TabularTask("FrozenLake-v1", horizon)


@functools.cache
def lake_policy(epsilon):
    return lake().epsilon_greedy(epsilon)


def lake_log(episodes=60, horizon=100):
    return lake(horizon).log(lake_policy(0.2), episodes, 0)


def on_lake(log, policy=None, **options):
    policy = lake_policy(0.15) if policy is None else policy
    return rlgauge.estimate(log, policy, **{"gamma": 0.99, **options})


def values(results):
    return {estimate.method: estimate.value for estimate in results.estimates}


def assert_covers(estimate, truth, slack=0.25):
    """Within an interval that is a little wider, so that one unlucky seed does not decide."""
    margin = slack * (estimate.ci_high - estimate.ci_low)
    assert estimate.ci_low - margin <= truth <= estimate.ci_high + margin, (estimate, truth)
    assert np.isfinite(estimate.value)
