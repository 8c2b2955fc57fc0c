"""A snapshot is of the policy at its step, wherever its code keeps the weights."""

import functools
import sys

import numpy as np
import pytest

import rlgauge
from tests import envs
from tests.support import codes

WEIGHT = np.array([1.0])
THIS = sys.modules[__name__]


def weight():
    return WEIGHT


def act(observation, times=1):
    return weight() * times


def through_module(observation):
    return THIS.WEIGHT


class ReadsGlobal:
    def __call__(self, observation):
        return WEIGHT


def train(policy, weights, **options):
    with rlgauge.Tracker(lambda: envs.PaysAction(1), episodes=2, **options) as tracker:
        for step, value in enumerate(weights):
            WEIGHT[0] = value
            tracker.submit(policy, step)
    return tracker


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("policy", [act, functools.partial(act, times=1), f"{__name__}:act"])
def test_the_best_is_scored_and_confirmed_with_its_own_weights(policy, workers):
    tracker = train(policy, [3, 9, 2], workers=workers)
    assert [e.values["mean"] for e in tracker.evaluations] == [3, 9, 2]
    assert (tracker.winner.policy, tracker.winner.mean) == ("step-1", 9)
    assert not tracker.warnings


@pytest.mark.slow
def test_each_snapshot_of_a_scripts_class_keeps_its_globals():
    script = {"WEIGHT": WEIGHT, "__name__": "__main__"}
    exec("class Policy:\n def __call__(self, observation): return WEIGHT", script)
    tracker = train(script["Policy"](), [3, 9, 2])
    assert (tracker.winner.policy, tracker.winner.mean) == ("step-1", 9)


class CallsAHelper:
    def __call__(self, observation):
        return weight()


class Inherits(ReadsGlobal):
    def __call__(self, observation):
        return super().__call__(observation)


class KeepsItInItsClass:
    weights = WEIGHT

    def __call__(self, observation):
        return self.weights


IN_MODULES = [ReadsGlobal(), through_module, CallsAHelper(), Inherits(), KeepsItInItsClass()]


@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("policy", IN_MODULES)
def test_weights_in_a_module_or_a_class_are_copied_and_saved_too(policy, workers, tmp_path):
    tracker = train(policy, [3, 9, 2], workers=workers, out=tmp_path, keep=1)
    assert [e.values["mean"] for e in tracker.evaluations] == [3, 9, 2]
    assert (tracker.winner.policy, tracker.winner.mean) == ("step-1", 9)
    (kept,) = tmp_path.rglob("policy.pkl")
    results = rlgauge.evaluate(kept, lambda: envs.PaysAction(1), episodes=1, trust=True)
    assert (results.returns[0], WEIGHT[0]) == (9, 2)


def test_a_sink_may_read_the_results_so_far():
    seen = []
    sinks = [lambda event: seen.append(tracker.results.policies)]
    with rlgauge.Tracker("CartPole-v1", episodes=2, sinks=sinks) as tracker:
        tracker.submit("random", np.int64(5))
        tracker.submit("random", 1e3)
        with pytest.raises(rlgauge.InputError, match="`step` should be a whole number"):
            tracker.submit("random", 0.5)
    assert seen == [["step-5"], ["step-5", "step-1000"]]


def test_a_metric_that_never_shows_is_reported():
    assert "metric-unseen" in codes(train(act, [1], workers=0, stop_metric="success"))
