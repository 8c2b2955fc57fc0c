import importlib.util

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import rlgauge
from rlgauge.environments.ids import find_spec
from rlgauge.environments.legacy import convert_space
from tests import envs
from tests.support import ENVS, codes, column, message, needs_gymnasium_1, zero


@pytest.mark.parametrize(
    "env",
    [
        "tests.envs:Count(length=5)",
        f"{ENVS}:Count(length=5)",
        lambda: envs.Count(5),
        envs.Count(5),
        gym.envs.registration.EnvSpec("Five-v0", envs.Count, kwargs={"length": 5}),
    ],
)
def test_each_way_to_give_an_environment(env):
    assert rlgauge.evaluate(zero, env, episodes=2).returns.tolist() == [5, 5]


def test_a_file_may_register_the_id(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium\ngymnasium.register('Mine-v0', 'tests.envs:Count', max_episode_steps=4)\n"
    )
    env = f"{tmp_path}/mine.py:Mine-v0"
    results = rlgauge.evaluate("random", env, env_kwargs={"length": 9}, episodes=1, workers=1)
    assert (results.conditions, results.returns) == (["Mine-v0"], [4])


def test_an_id_gives_the_episodes_of_gym_make():
    def push(observation):
        return np.float32([observation[2]])

    env, total = gym.make("Pendulum-v1", g=3.0, max_episode_steps=250), 0.0
    observation, _ = env.reset(seed=11)
    for _ in range(250):
        observation, reward, *_ = env.step(push(observation))
        total += float(reward)
    kwargs = {"g": 3.0, "max_episode_steps": 250}
    assert rlgauge.evaluate(push, "Pendulum-v1", env_kwargs=kwargs, seeds=[11]).returns == [total]


@pytest.mark.parametrize(
    ("retired", "successor"),
    [
        pytest.param("LunarLander-v2", "LunarLander-v3", marks=needs_gymnasium_1),
        ("Pendulum-v0", "Pendulum-v1"),
        ("HalfCheetah-v3", "HalfCheetah-v4"),
        ("Hopper-v2", "Hopper-v4"),
    ],
)
@pytest.mark.slow
def test_a_retired_id_leads_to_its_successor_with_a_warning(retired, successor):
    results = rlgauge.evaluate("random", retired, episodes=1, max_steps=1)
    assert results.conditions == [successor]
    assert f"{retired} is retired" in message(results, "retired-env")


def test_an_old_id_that_still_works_is_kept_and_a_bare_name_is_warned_about():
    assert find_spec("CartPole-v0") == (gym.spec("CartPole-v0"), [])
    assert "unversioned-env" in codes(rlgauge.evaluate("random", "CartPole", episodes=1))


@pytest.mark.parametrize(
    ("env", "options", "expected"),
    [
        ("Cartpole-v1", {}, "no environment 'Cartpole-v1'. Did you mean 'CartPole-v1'"),
        ("Pendulum-v9", {}, "Did you mean 'Pendulum-v1'"),
        ("Qwxz-v0", {}, "module:Qwxz-v0"),
        ("CartPole-v1", {"env_kwargs": {"colour": 1}}, "Cannot make .*CartPole-v1.*'colour'"),
        (lambda: 5, {}, "`reset` and `step`, and a int does not"),
        (envs.Count(), {"env_kwargs": {"length": 1}}, "already made"),
        (None, {}, "Name the environment"),
    ],
)
def test_a_bad_environment_is_explained(env, options, expected):
    with pytest.raises(rlgauge.InputError, match=expected):
        rlgauge.evaluate("random", env, **options)


@pytest.mark.skipif(importlib.util.find_spec("panda_gym") is not None, reason="it is installed")
def test_an_id_from_another_package_names_what_to_install():
    with pytest.raises(rlgauge.InputError, match="pip install panda-gym"):
        rlgauge.evaluate("random", "PandaReach-v3")


class OldSubclass(envs.OldCount, gym.Env):
    """The old API on Gymnasium's base class, as a hasty port leaves it."""


@pytest.mark.parametrize("env", [envs.OldCount, envs.OldCount(), OldSubclass])
def test_the_old_gym_api(env):
    results = rlgauge.evaluate(zero, env, episodes=2)
    assert results.returns.tolist() == [3, 3]
    assert column(results, "terminated") == [True, True]


def test_the_old_api_is_seeded_also_through_a_wrapper_that_forwards_keywords():
    class OldWrapper:
        def __init__(self, env):
            self.env, self.seed, self.step = env, env.seed, env.step

        def reset(self, **kwargs):
            return self.env.reset(**kwargs)

    results = rlgauge.evaluate(zero, lambda: OldWrapper(envs.OldCount(1, True)), seeds=[5, 9])
    assert results.returns.tolist() == [6, 10]


def test_the_old_apis_time_limit_is_a_truncation():
    env = envs.OldCount(last_info={"TimeLimit.truncated": True})
    results = rlgauge.evaluate(zero, env, episodes=1)
    assert (column(results, "terminated"), column(results, "truncated")) == ([False], [True])


def test_spaces_of_another_library_are_converted_by_kind():
    def foreign(kind, **attributes):
        return type(kind, (), attributes)()

    box = foreign("Box", low=np.zeros(2), high=np.ones(2), shape=(2,), dtype=np.float64)
    nested = foreign(
        "Dict", spaces={"b": box, "a": foreign("Tuple", spaces=[foreign("Discrete", n=3)])}
    )
    assert convert_space(nested) == spaces.Dict(
        b=spaces.Box(0, 1, (2,), np.float64), a=spaces.Tuple([spaces.Discrete(3)])
    )
    with pytest.raises(rlgauge.InputError, match="action_space"):
        rlgauge.evaluate("random", envs.OldCount)
