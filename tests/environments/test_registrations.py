"""What `gymnasium.register` was told here, a factory in a worker knows too."""

import importlib
import pickle

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec

import rlgauge
from rlgauge.environments.registrations import Registrations
from tests import envs
from tests.support import column, needs_gymnasium_1

pytestmark = pytest.mark.slow

PACKAGE = """
import os, pathlib, gymnasium
from tests.envs import Count

pathlib.Path(__file__).with_name(f"imported-by-{os.getpid()}").touch()

class Own(Count):
    pass

gymnasium.register("Named-v0", "tests.envs:Count", max_episode_steps=2)
gymnasium.register("Own-v0", Own, max_episode_steps=2)
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """The name of an imported module that registers two ids, and notes who imports it."""
    name = f"package_{tmp_path.name}"
    (tmp_path / f"{name}.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module(name)
    yield name
    del gym.registry["Own-v0"], gym.registry["Named-v0"]


def lengths_in_a_worker(factory):
    return column(rlgauge.evaluate("random", factory, episodes=2, workers=1), "length")


@pytest.mark.parametrize(
    ("env_id", "entry_point"),
    [
        ("ShortPole-v0", "gymnasium.envs.classic_control:CartPoleEnv"),
        ("CartPole-v1", "gymnasium.envs.classic_control:CartPoleEnv"),
        ("CartPole-v1", envs.Count),
    ],
    ids=["new id for a stock class", "stock id changed", "stock id taken over"],
)
def test_a_worker_makes_what_this_process_would(monkeypatch, env_id, entry_point):
    monkeypatch.setitem(gym.registry, env_id, EnvSpec(env_id, entry_point, max_episode_steps=2))
    assert lengths_in_a_worker(lambda: gym.make(env_id)) == [2, 2]


def test_a_worker_imports_no_package_for_an_id_that_it_does_not_make(package, tmp_path):
    lengths_in_a_worker(envs.Count)
    assert len(list(tmp_path.glob("imported-by-*"))) == 1


def test_a_package_that_registers_again_in_a_worker_does_so_quietly(package, capfd):
    assert lengths_in_a_worker(lambda: gym.make(f"{package}:Named-v0")) == [2, 2]
    assert lengths_in_a_worker(lambda: gym.make("Own-v0")) == [2, 2]
    assert "Overriding" not in capfd.readouterr().err


@pytest.mark.parametrize("prefix", ["", "{}:"], ids=["imported by the entry point", "by the id"])
def test_a_change_to_a_packages_id_outlasts_its_import_in_a_worker(package, prefix):
    gym.registry["Own-v0"] = EnvSpec("Own-v0", f"{package}:Own", max_episode_steps=1)
    assert lengths_in_a_worker(lambda: gym.make(prefix.format(package) + "Own-v0")) == [1, 1]


def test_the_registry_of_the_sender_is_left_alone():
    before = dict(gym.registry)
    pickle.loads(pickle.dumps(Registrations()))
    assert all(gym.registry[env_id] is spec for env_id, spec in before.items())


@needs_gymnasium_1
def test_a_vector_is_made_under_the_same_registry(package):
    gym.registry["Own-v0"] = EnvSpec("Own-v0", f"{package}:Own", max_episode_steps=1)
    assert lengths_in_a_worker(lambda: gym.make_vec(f"{package}:Own-v0", 2, "sync")) == [1, 1]
