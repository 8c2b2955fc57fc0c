"""A model that has lost a part of its training is refused, and one that has it brings it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import NormalizeObservation, RescaleAction
from stable_baselines3 import DQN, PPO, SAC, TD3
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnvWrapper, VecNormalize

import rlgauge
from tests.checkpoints import echo_env, echo_model, linear_model, new_model, saved, seen_by
from tests.policies.sb3.test_side_files import write_zoo_files
from tests.policies.workshop import Shift
from tests.support import column

PENDULUM = "Pendulum-v1"
SETTINGS = {
    PPO: {"n_steps": 64, "batch_size": 64, "n_epochs": 1},
    SAC: {"learning_starts": 1000, "buffer_size": 1000},
    TD3: {"learning_starts": 1000, "buffer_size": 1000},
}


def trained(algorithm, env, steps=128):
    settings = {"policy_kwargs": {"net_arch": [8]}, **SETTINGS[algorithm]}
    return new_model(algorithm, env, **settings).learn(steps)


def normalized(env_id=PENDULUM):
    return VecNormalize(DummyVecEnv([lambda: gym.make(env_id)]))


@pytest.mark.parametrize("env_id", [PENDULUM, "MountainCarContinuous-v0"])
@pytest.mark.parametrize("algorithm", SETTINGS)
def test_a_missing_normalizer_is_an_error_in_every_form_of_a_model(algorithm, env_id, tmp_path):
    path = saved(trained(algorithm, normalized(env_id)), tmp_path / "m.zip")
    loaded = algorithm.load(path)
    for model in (path, loaded, saved(loaded, tmp_path / "again.zip")):
        with pytest.raises(rlgauge.InputError, match="(?s)[nN]ormalize.*`normalizer`"):
            rlgauge.evaluate(model, env_id, episodes=1)
        assert not rlgauge.evaluate(
            model, env_id, episodes=1, max_steps=2, normalizer="none"
        ).failed


def test_so_it_is_for_a_model_that_was_loaded_with_a_bare_environment(tmp_path):
    path = saved(trained(PPO, normalized()), tmp_path / "m.zip")
    loaded = PPO.load(path, gym.make(PENDULUM))
    for model in (loaded, saved(loaded, tmp_path / "again.zip")):
        with pytest.raises(rlgauge.InputError, match="`normalizer`"):
            rlgauge.evaluate(model, PENDULUM, episodes=1)


@pytest.mark.parametrize("steps", [128, 200, 201], ids=["within", "at-an-end", "after-a-start"])
@pytest.mark.parametrize("algorithm", SETTINGS)
def test_a_model_that_had_none_is_not_suspected(algorithm, steps, tmp_path):
    model = trained(algorithm, gym.make(PENDULUM), steps)
    path = saved(model, tmp_path / "m.zip")
    forms = [model, path, algorithm.load(path), algorithm.load(path, gym.make(PENDULUM))]
    results = rlgauge.evaluate(forms, PENDULUM, episodes=1)
    assert len({row.mean for row in results.summary}) == 1


def test_nor_is_it_when_episodes_are_cut_short(tmp_path):
    path = saved(trained(SAC, gym.make("InvertedPendulum-v5"), 200), tmp_path / "m.zip")
    assert rlgauge.evaluate(path, "InvertedPendulum-v5", episodes=1, max_steps=1).returns == [1]


def test_nor_is_one_that_ended_where_random_actions_never_go(tmp_path):
    env, model = gym.make("Acrobot-v1"), new_model(DQN, gym.make("Acrobot-v1"))
    observation = env.reset(seed=0)[0]
    for step in range(70):  # Pushing along with the motion swings it up.
        before, observation = observation, env.step(2 * int(observation[5] > 0))[0]
        if step >= 60:
            model._last_original_obs, model._last_obs = before[None], observation[None]
            path = saved(model, tmp_path / "m.zip")
            assert rlgauge.evaluate(path, "Acrobot-v1", episodes=1, max_steps=1).returns == [-1]


def by_hand(model, env, seed=0):
    observation, done, total = env.reset(seed=seed)[0], False, 0.0
    while not done:
        action = model.predict(observation, deterministic=True)[0]
        observation, reward, _, done, _ = env.step(action)
        total += reward
    return total


def test_gymnasiums_normalizer_comes_with_a_live_model_and_is_missed_in_its_zip(tmp_path):
    model = trained(PPO, env := NormalizeObservation(gym.make(PENDULUM)))
    mean = env.obs_rms.mean.copy()
    score = rlgauge.evaluate(model, PENDULUM, seeds=[0]).returns[0]
    assert np.array_equal(env.obs_rms.mean, mean)
    env.update_running_mean = False
    assert score == pytest.approx(by_hand(model, env), rel=1e-3)

    path = saved(model, tmp_path / "m.zip")
    with pytest.raises(rlgauge.InputError, match="NormalizeObservation"):
        rlgauge.evaluate(path, PENDULUM)
    given = rlgauge.evaluate(path, PENDULUM, seeds=[0], normalizer=env.obs_rms)
    assert given.returns[0] == pytest.approx(score, rel=1e-3)


def shifted():
    return Monitor(Shift(echo_env(4), by=3))


@pytest.mark.parametrize(
    "vector", [DummyVecEnv, pytest.param(SubprocVecEnv, marks=pytest.mark.slow)]
)
def test_another_wrapper_of_a_live_model_is_refused_by_name(vector):
    model = linear_model(vector([shifted]), [[1.0]], [0.0])
    try:
        with pytest.raises(rlgauge.InputError, match="trained behind Shift, which"):
            seen_by(model, 4)
        assert seen_by(model, 4, policy_wrappers=[lambda env: Shift(env, by=3)]) == 7
        assert rlgauge.evaluate(model, shifted, episodes=1).returns == [7]
        assert seen_by(model, 4, policy_wrappers=[]) == 4
    finally:
        model.env.close()


def test_a_wrapper_of_the_same_class_with_another_function_does_not_count():
    def scaled(function):
        return gym.wrappers.TransformObservation(echo_env(4), function, None)

    model = linear_model(scaled(lambda o: o * 2), [[1.0]], [0.0])
    assert rlgauge.evaluate(model, lambda: scaled(lambda o: o * 2), episodes=1).returns == [8]
    with pytest.raises(rlgauge.InputError, match="trained behind TransformObservation"):
        rlgauge.evaluate(model, lambda: scaled(lambda o: o * 3))


def test_a_bound_predict_brings_its_models_normalizer():
    model = trained(PPO, normalized())
    results = rlgauge.evaluate({"model": model, "bound": model.predict}, PENDULUM, episodes=1)
    assert results.summary[0].mean == results.summary[1].mean


def test_a_wrapper_of_its_vector_is_refused_by_name():
    class Doubled(VecEnvWrapper):
        def reset(self):
            return 2 * self.venv.reset()

        def step_wait(self):
            observations, *rest = self.venv.step_wait()
            return 2 * observations, *rest

    model = linear_model(Doubled(DummyVecEnv([echo_env])), [[1.0]], [0.0])
    with pytest.raises(rlgauge.InputError, match="trained behind Doubled"):
        seen_by(model, 4)


def test_wrappers_of_rewards_are_no_obstacle():
    env = gym.wrappers.NormalizeReward(gym.wrappers.ClipReward(echo_env(), -1, 1))
    assert seen_by(linear_model(env, [[1.0]], [0.0]), 4) == 4


def test_a_rescaled_action_is_asked_about_and_then_holds(tmp_path):
    model = trained(PPO, env := RescaleAction(gym.make(PENDULUM), np.float32(-1), np.float32(1)))
    for form in (model, saved(model, tmp_path / "m.zip")):
        with pytest.raises(rlgauge.InputError, match="RescaleAction|action_range"):
            rlgauge.evaluate(form, PENDULUM)
        results = rlgauge.evaluate(form, PENDULUM, seeds=[0], action_range=(-1, 1))
        assert results.returns[0] == pytest.approx(by_hand(model, env), rel=1e-3)


def test_a_time_limit_in_the_zoos_config_holds(tmp_path):
    path = saved(trained(PPO, gym.make(PENDULUM)), tmp_path / f"{PENDULUM}.zip")
    limit = "[{gymnasium.wrappers.TimeLimit: {max_episode_steps: 7}}]"
    write_zoo_files(tmp_path / PENDULUM, args={"env": PENDULUM}, env_wrapper=limit)
    assert column(rlgauge.evaluate(path, episodes=1), "length") == [7]
    assert column(rlgauge.evaluate(path, PENDULUM, episodes=1, max_steps=9), "length") == [9]
    with pytest.raises(rlgauge.InputError, match="TimeLimit of 7 steps"):
        rlgauge.evaluate(path, PENDULUM)


def test_the_line_says_what_came_along():
    model = echo_model()
    results = rlgauge.evaluate(model, echo_env, episodes=1, normalizer={"mean": [0], "var": [1]})
    assert "observations are normalized" in str(results)
