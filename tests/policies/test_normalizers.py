"""Statistics in every form, before any kind of policy, and wrappers that would learn."""

import json
import pickle
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import NormalizeObservation
from gymnasium.wrappers.utils import RunningMeanStd

import rlgauge
from tests import envs
from tests.checkpoints import WIDE, echo_env, echo_model, save_normalizer, saved, seen_by
from tests.support import codes


def echo(observation):
    return observation


def moments():
    """They make 2 of 14."""
    statistics = RunningMeanStd(shape=(1,))
    statistics.mean, statistics.var, statistics.count = np.array([10.0]), np.array([4.0]), 100
    return statistics


def tensors(**values):
    return {name: torch.tensor([value]) for name, value in values.items()}


FILES = {
    "a.npz": lambda path: np.savez(path, mean=[10], var=[4]),
    "compressed.npz": lambda path: np.savez_compressed(path, obs_mean=[10.0], obs_std=[2.0]),
    "a.json": lambda path: path.write_text('{"mean": [10], "variance": [3], "epsilon": 1}'),
    "nested.json": lambda path: path.write_text('{"obs_rms": {"mean": [[10]], "std": [[2]]}}'),
    "clipped.json": lambda path: path.write_text('{"mean": [0], "var": [1], "clip_obs": 2}'),
    "a.pt": lambda path: torch.save(tensors(running_mean=10.0, running_var=4.0), path),
    "object.pt": lambda path: torch.save(moments(), path),
    "arrays.pt": lambda path: torch.save({"obs_rms": vars(moments())}, path),
    "a.pkl": lambda path: path.write_bytes(pickle.dumps(moments())),
    "dict.pkl": lambda path: path.write_bytes(pickle.dumps({"mean": np.full(1, 10), "var": [4]})),
}


@pytest.mark.parametrize("name", FILES)
def test_statistics_are_read_from_a_file(name, tmp_path):
    FILES[name](tmp_path / name)
    assert seen_by(echo, 14, normalizer=tmp_path / name) == pytest.approx(2)


def trained_wrapper(env):
    wrapper = NormalizeObservation(env)
    wrapper.obs_rms = moments()
    return wrapper


def batch_norm():
    layer = torch.nn.BatchNorm1d(1, affine=False, eps=1e-8)
    layer.running_mean[:], layer.running_var[:] = 10, 4
    return layer


@pytest.mark.parametrize(
    "make",
    [
        moments,
        batch_norm,
        lambda: {"mean": [10], "std": [2]},
        lambda: SimpleNamespace(**tensors(mean=10.0, var=4.0)),
        lambda: gym.wrappers.TimeLimit(trained_wrapper(echo_env()), 9),
    ],
    ids=["RunningMeanStd", "buffers", "mapping", "tensors", "environment"],
)
def test_statistics_are_taken_from_an_object(make):
    assert seen_by(echo, 14, normalizer=make()) == pytest.approx(2)


def test_a_clip_above_an_environments_normalizer_comes_along():
    def behind(function):
        return gym.wrappers.TransformObservation(trained_wrapper(echo_env()), function, None)

    assert seen_by(echo, 14, normalizer=behind(lambda o: np.clip(o, -1.5, 1.5))) == 1.5
    with pytest.raises(rlgauge.InputError, match="changes the normalized observations further"):
        seen_by(echo, 14, normalizer=behind(np.tanh))


def test_check_finds_no_limit_where_there_is_none():
    checkup = rlgauge.check(echo, long_echo_env, normalizer={"mean": [14], "var": [1]})
    assert "inputs-at-limit" not in codes(checkup)


@pytest.mark.parametrize("kind", ["checkpoint", "live model", "module"])
def test_they_serve_every_kind_of_policy(kind, tmp_path):
    policy = torch.nn.Identity() if kind == "module" else echo_model()
    policy = saved(policy, tmp_path / "m.zip") if kind == "checkpoint" else policy
    assert seen_by(policy, 14, normalizer=moments()) == pytest.approx(2)


@pytest.mark.parametrize(
    ("statistics", "expected"),
    [
        ({"mu": [0]}, "it holds no `mean`, only 'mu'"),
        ({"mean": [0]}, "neither a `var` nor a `std`"),
        ({"mean": [0], "var": [-1]}, "damaged or not finite"),
        ({"mean": [0], "std": [0]}, "need an `epsilon`"),
        ({"mean": ["a"], "var": [1]}, "its mean is not an array of numbers"),
        ({"mean": [0, 0], "var": [1, 1]}, r"shape \(2,\)"),
        ([[0], [1]], "it holds no `mean`"),
    ],
)
def test_statistics_that_cannot_be_right_are_refused(statistics, expected, tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(statistics))
    with pytest.raises(rlgauge.InputError, match=expected):
        seen_by(echo, 14, normalizer=path)


def test_a_normalizer_beside_a_network_is_used_or_asked_about(tmp_path):
    torch.jit.script(torch.nn.Identity()).save(path := tmp_path / "actor.pt")
    shared = save_normalizer(tmp_path / "vecnormalize.pkl", 10, 4)
    with pytest.raises(rlgauge.InputError, match="lies beside actor.pt"):
        seen_by(path, 14, trust=True)
    shared.rename(tmp_path / "actor_vecnormalize.pkl")
    assert seen_by(path, 14, trust=True) == 2


def test_one_normalizer_for_a_network_and_a_function_is_refused():
    with pytest.raises(rlgauge.InputError, match="PolicySpec"):
        seen_by([torch.nn.Identity(), echo], 14, normalizer=moments())


def long_echo_env():
    return envs.PaysAction(5, action_space=WIDE, shows=14)


def test_a_wrapper_with_trained_statistics_is_frozen():
    shared = moments()

    def wrap(env):
        wrapper = NormalizeObservation(env)
        wrapper.obs_rms = shared
        return wrapper

    results = rlgauge.evaluate(echo, long_echo_env, episodes=3, policy_wrappers=[wrap])
    assert results.returns == pytest.approx([10] * 3)
    assert (shared.mean, shared.count) == (10, 100)
    shared.update(np.array([[111.0]]))
    assert shared.mean == 11


def test_a_wrapper_without_them_is_refused():
    with pytest.raises(rlgauge.InputError, match="starts without the statistics of training"):
        rlgauge.evaluate(echo, long_echo_env, policy_wrappers=[NormalizeObservation])


def test_a_wrapper_that_cannot_be_frozen_gives_no_score():
    class Centre(gym.ObservationWrapper):
        def __init__(self, env):
            super().__init__(env)
            self.mean, self.var = np.array([10.0]), np.array([4.0])

        def observation(self, observation):
            self.mean = self.mean + (observation - self.mean) / 100
            return (observation - self.mean) / np.sqrt(self.var)

    with pytest.raises(rlgauge.Error, match="Centre updates its statistics"):
        rlgauge.evaluate(echo, long_echo_env, policy_wrappers=[Centre])
