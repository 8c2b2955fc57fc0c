import gymnasium as gym
import numpy as np
import pytest

import rlgauge
from rlgauge.environments import known_good_ids
from rlgauge.environments.construction import EnvSettings, open_task
from tests.support import codes, needs_gymnasium_1

VARIANTS = [
    ("LunarLander-v3", {"enable_wind": True}),
    ("Ant-v4", {"use_contact_forces": True}),
    pytest.param("Taxi-v3", {"is_rainy": True, "fickle_passenger": True}, marks=needs_gymnasium_1),
    ("Taxi-v4", {"is_rainy": True, "fickle_passenger": True}),
]


def trajectory(env, seed):
    env.action_space.seed(seed)
    steps = [np.ravel(env.reset(seed=seed)[0]).tolist()]
    for _ in range(150):
        observation, reward, terminated, truncated, _ = env.step(env.action_space.sample())
        steps.append((np.ravel(observation).tolist(), reward))
        if terminated or truncated:
            break
    return steps


def episodes_that_differ_on_a_reused_instance(env_id, kwargs):
    task, reused, _ = open_task(env_id, kwargs, EnvSettings())
    return sum(trajectory(reused, seed) != trajectory(task.make(), seed) for seed in range(10))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env_id", "kwargs"), [(id, {}) for id in sorted(known_good_ids.CLEAN)] + VARIANTS
)
def test_a_clean_family_keeps_nothing_through_reset(env_id, kwargs):
    if env_id not in gym.registry:
        pytest.skip(f"this Gymnasium has no {env_id}")
    assert episodes_that_differ_on_a_reused_instance(env_id, kwargs) == 0


@pytest.mark.parametrize("env_id", sorted(known_good_ids.LEAKY))
@pytest.mark.slow
def test_a_leaky_family_does(env_id):
    assert episodes_that_differ_on_a_reused_instance(env_id, {}) > 0


@pytest.mark.parametrize(
    ("env_id", "options", "mark"),
    [
        ("CartPole-v1", {}, "reproducible"),
        ("CartPole-v1", {"wrappers": "gymnasium:Wrapper"}, "unverified"),
        ("CartPole-v1", {"policy_wrappers": "gymnasium:Wrapper"}, "unverified"),
        ("BipedalWalker-v3", {}, "reproducible"),
        ("BipedalWalker-v3", {"reuse_envs": True}, "not reproducible"),
        ("FrozenLake-v1", {"env_kwargs": {"map_name": None}}, "not reproducible"),
    ],
)
@pytest.mark.slow
def test_results_say_where_reproducibility_is_not_known(env_id, options, mark):
    results = rlgauge.evaluate("random", env_id, episodes=2, max_steps=5, **options)
    assert results.summary[0].reproducibility == mark
    assert ("not-reproducible" in codes(results)) == (mark == "not reproducible")
